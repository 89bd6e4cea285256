"""The state field: the shared world state, drawn into each player's camera.

Every latent pixel learns what its ray meets: another player, as an upright card, or a place on the level, where it
looks up a scene memory that all players share. X is the pixels of a view; lengths are in metres.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from multiplayer_wan.model.config import ModelConfig

MEMORY_FEATURES, CARD_FEATURES, TOKEN_FEATURES, WIDTH = 4, 8, 8, 32
FACINGS, CARD_ROWS, CARD_COLUMNS = 16, 32, 24
CARD_WIDTH, CARD_BOTTOM, CARD_TOP = 1.0, -0.15, 1.15  # in body heights: room for a weapon and a stride
CARD_CORE = 0.5  # of the card's width; a farther player's core is drawn in front of a nearer one's empty margin
FAR = 1000.0


class Sight(NamedTuple):
    """float32 but for `surface`. Leading axes are [B, F, P]."""

    points: Tensor  # [X, 3]
    bases: Tensor  # [..., 3, 3]
    eye: Tensor  # [..., 3]
    feet: Tensor  # [..., 3]
    height: Tensor  # [...], of the body; 0 for a player who is not drawn
    looks: Tensor  # [..., 4 + buttons]: colour, how new the life is, and what the player is doing
    surface: Tensor | None  # [..., X]: a row of `planes`
    planes: Tensor | None  # [triangles + 1, 11]; the last row, for rays that meet nothing, is zero


class Field(NamedTuple):
    tokens: Tensor  # [B, P, F, L, D], added to the patch tokens
    pixels: Tensor  # [B, P, F, h, w, WIDTH]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """Not a matrix product, which autocast would round to 16 bits."""
    return (a * b).sum(-1)


def _corners(column: Tensor, row: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The four cells around a point, and their bilinear weights."""
    left, top = column.floor(), row.floor()
    across, down = column - left, row - top
    return [
        (left.long() + i, top.long() + j, ((across if i else 1 - across) * (down if j else 1 - down))[..., None])
        for i in (0, 1)
        for j in (0, 1)
    ]


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.flatten()).view(*index.shape, -1)


class StateField(nn.Module):
    """Its two outputs start at zero, so it can be added to trained weights."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        area, levels = config.patch**2, len(config.scene_memory)
        self.memory = nn.ParameterList(torch.zeros(level.rows, MEMORY_FEATURES) for level in config.scene_memory)
        self.cards = nn.Parameter(torch.zeros(FACINGS * CARD_ROWS * CARD_COLUMNS, CARD_FEATURES))
        inputs = 6 + (CARD_FEATURES + 9 + config.buttons) + (levels and levels * MEMORY_FEATURES + 6)
        self.encode = nn.Sequential(nn.Linear(inputs, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH))
        self.to_tokens = nn.Linear(area * TOKEN_FEATURES, config.dim)
        self.from_tokens = nn.Linear(config.dim, area * TOKEN_FEATURES)
        self.mix = nn.Linear(TOKEN_FEATURES, WIDTH, bias=False)
        self.paint = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU())
        self.to_pixels = nn.Linear(WIDTH, config.channels)

    def forward(self, sight: Sight) -> Field:
        rays = _dot(sight.bases[..., None, :, :], sight.points[:, None])
        features = [rays * 0.5, sight.points[:, :2].expand(*rays.shape[:-1], 2)]
        features.append(sight.looks[..., None, 3:4].expand(*rays.shape[:-1], 1))
        depth = torch.full_like(rays[..., 0], FAR)
        if self.memory:
            depth, seen = self._level(sight, rays)
            features += seen
        features += self._players(sight, rays, depth)
        pixels = self.encode(torch.cat([part.to(self.to_pixels.weight.dtype) for part in features], -1))
        pixels = pixels.transpose(1, 2).unflatten(3, self.config.latent_size)
        patch = self.config.patch
        patches = rearrange(
            pixels[..., :TOKEN_FEATURES], "b p f (r i) (s j) c -> b p f (r s) (i j c)", i=patch, j=patch
        )
        return Field(self.to_tokens(patches), pixels)

    def detail(self, tokens: Tensor, pixels: Tensor) -> Tensor:
        """[B, P, channels, F, h, w] to add to the prediction: each pixel's own features, steered by its token."""
        patch, rows = self.config.patch, self.config.grid[0]
        spread = "b p f (r s) (i j c) -> b p f (r i) (s j) c"
        steering = rearrange(self.from_tokens(tokens), spread, r=rows, i=patch, j=patch)
        return self.to_pixels(self.paint(pixels + self.mix(steering))).permute(0, 1, 5, 2, 3, 4)

    def _level(self, sight: Sight, rays: Tensor) -> tuple[Tensor, list[Tensor]]:
        assert sight.planes is not None and sight.surface is not None
        normal, offset, along, upward, plane = _rows(sight.planes, sight.surface).split([3, 1, 3, 3, 1], -1)
        eye, slope = sight.eye[..., None, :], _dot(normal, rays)
        hit = slope.abs() > 1e-6
        depth = torch.where(hit, (offset[..., 0] - _dot(normal, eye)) / slope, FAR).clamp(0.01, FAR)
        point = eye + depth[..., None] * rays
        u, v, plane = _dot(point, along), _dot(point, upward), plane[..., 0].long()
        features = [normal, torch.stack([depth.log() / 2 - 1, (slope.abs() + 0.02).log() / 2, hit.float()], -1)]
        for level, table in zip(self.config.scene_memory, self.memory, strict=True):
            # Cells that are neighbours in a row stay neighbours in the table; rows and planes are scattered.
            cells = _corners(u / level.cell, v / level.cell)
            places = [((i + (j * 2_654_435_761 ^ plane * 805_459_861)) % level.rows, weight) for i, j, weight in cells]
            features.append(sum(_rows(table, place) * weight for place, weight in places))
        return depth, features

    def _players(self, sight: Sight, rays: Tensor, depth: Tensor) -> list[Tensor]:
        """Axes are [B, F, viewer, other] until the nearest other is chosen for each pixel."""
        right = F.normalize(sight.bases[..., :2, 0], dim=-1)
        ahead = torch.stack([-right[..., 1], right[..., 0]], -1)
        offset = sight.feet[:, :, None] - sight.eye[:, :, :, None]
        distance, sideways = (_dot(offset[..., :2], axis[:, :, :, None]) for axis in (ahead, right))
        height = sight.height[:, :, None].expand_as(distance)
        is_drawn = (height > 0) & (distance > 0.05) & ~torch.eye(height.shape[-1], dtype=torch.bool, device=rays.device)
        heading = torch.atan2(ahead[..., 1], ahead[..., 0])
        facing = heading[:, :, None] - torch.atan2(offset[..., 1], offset[..., 0])
        # Where a ray crosses a card, in body heights, is linear in its two slopes.
        scale = torch.where(is_drawn, 1 / height, 0)
        card = torch.stack([distance, distance * scale, sideways * scale, offset[..., 2] * scale, facing], -1)
        pace = _dot(rays[..., :2], ahead[..., None, :]).clamp(min=1e-3)
        across, rise = _dot(rays[..., :2], right[..., None, :]) / pace, rays[..., 2] / pace

        def crossing(card: Tensor, across: Tensor, rise: Tensor) -> tuple[Tensor, Tensor]:
            u = (card[..., 1] * across - card[..., 2]) / CARD_WIDTH + 0.5
            return u, (card[..., 1] * rise - card[..., 3] - CARD_BOTTOM) / (CARD_TOP - CARD_BOTTOM)

        u, v = crossing(card[:, :, :, None], across[..., None], rise[..., None])
        away = distance[:, :, :, None]
        # A sprite's feet reach a little below the floor, so a surface just in front of the card does not hide it.
        unhidden = away < (depth * pace)[..., None] * 1.1 + 0.2
        covers = is_drawn[:, :, :, None] & (u > 0) & (u < 1) & (v > 0) & (v < 1) & unhidden
        order, other = torch.where(covers, away + FAR * ((u - 0.5).abs() > CARD_CORE / 2), 3 * FAR).min(-1)
        covered = (order < 3 * FAR)[..., None]

        described = torch.cat([card, sight.looks[:, :, None].expand(*card.shape[:-1], -1)], -1)
        chosen = described.gather(3, other[..., None].expand(-1, -1, -1, -1, described.shape[-1]))
        u, v = (value.clamp(0, 0.999) for value in crossing(chosen, across, rise))
        facing = chosen[..., 4]
        first_row = (facing * (FACINGS / math.tau)).floor().long() % FACINGS * CARD_ROWS
        # Pixels that show no card spread their zero gradient over the table, or a GPU would queue them on one row.
        idle = torch.arange(u.shape[-1], device=u.device) % len(self.cards)
        sprite = sum(
            _rows(self.cards, torch.where(covered[..., 0], (first_row + j) * CARD_COLUMNS + i, idle)) * weight
            for i, j, weight in _corners(u * (CARD_COLUMNS - 1), v * (CARD_ROWS - 1))
        )
        distance = chosen[..., 0].clamp(min=0.05)
        clearance = ((depth * pace / distance).log() * 10).clamp(-1, 1)
        rest = torch.stack([torch.ones_like(u), distance.log() / 2, clearance, facing.cos(), facing.sin()], -1)
        return [part * covered for part in (sprite, rest, chosen[..., 5:])]
