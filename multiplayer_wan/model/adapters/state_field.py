"""The state field: the shared world state, drawn into each player's camera.

Every latent pixel learns what its ray meets: a player, or a place on the level or the ground, where it
looks up a scene memory that all players share. X is the pixels of a view; lengths are in metres.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from multiplayer_wan.errors import InputError
from multiplayer_wan.model.adapters.base import Adapter, Description, Situation, columns_by_name
from multiplayer_wan.model.adapters.bodies import FAR, Cameras, Covered, Shape, Sight, billboards, dot, footprints
from multiplayer_wan.model.backends.fused import activated
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.plan import Plan
from multiplayer_wan.world.cameras import eyes
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.sight import picture_points, ray_bases, surface_table, surfaces_seen

MEMORY_FEATURES, BILLBOARD_FEATURES, TOKEN_FEATURES, WIDTH = 4, 8, 8, 32
FACINGS, BILLBOARD_ROWS, BILLBOARD_COLUMNS = 16, 32, 24
GROUND = Level(np.eye(3)[None] * (1, 1, 0))  # what a top-down camera sees; only its plane is read
SPAWN_FADE = 0.5  # seconds; games mark a new life with an effect that soon passes
CPU_PIXELS = 40_000  # drawn at a time, so that they stay in the processor's cache


class Field(NamedTuple):
    tokens: Tensor  # [B, P, F, L, D], added to the patch tokens
    pixels: Tensor  # [B, P, F, h, w, WIDTH]


def _bilinear(table: Tensor, corners: list[Tensor], across: Tensor, down: Tensor) -> Tensor:
    """[..., features], from the rows of the top left, top right, bottom left and bottom right cells."""
    right_down = across * down
    weights = [1 - across - down + right_down, across - right_down, down - right_down, right_down]
    if table.is_cuda or torch.compiler.is_compiling():
        rows = [table.index_select(0, corner.flatten()).view(*corner.shape, -1) for corner in corners]
        return dot(rows, [weight[..., None] for weight in weights])
    bags, shares = (torch.stack(parts, -1).view(-1, 4) for parts in (corners, weights))
    looked_up = F.embedding_bag(bags, table, per_sample_weights=shares.to(table.dtype), mode="sum")
    return looked_up.view(*across.shape, table.shape[1])


@lru_cache(maxsize=4)
def _planes(level: Level, metres_per_unit: float) -> np.ndarray:
    return np.pad(surface_table(level, metres_per_unit), ((0, 1), (0, 0)))


def plan_sight(config: ModelConfig, controls: Controls, device: torch.device) -> Sight:
    assert controls.game
    bodies = to_device(controls.players["bodies"], device)
    bases, eye, feet, yaw, height, looks = bodies.split([9, 3, 3, 1, 1, 4 + config.buttons], -1)
    surface = planes = None
    if config.scene_memory:
        table = _planes(GROUND if controls.game.camera.is_top_down else controls.level, controls.game.metres_per_unit)
        planes, surface = to_device(table.T, device), to_device(controls.of_viewers("surfaces"), device).long()
        surface = surface.where(surface >= 0, len(table) - 1)
    points, viewers = (to_device(part, device) for part in (picture_points(config.latent_size).T, controls.whose_views))
    pose = bases.unflatten(-1, (3, 3)), eye, feet, yaw[..., 0]
    return Sight(points, viewers, *pose, height[..., 0], looks, surface, planes, Shape.of(controls.game))


class StateField(Adapter):
    name = "state_field"
    tables = ("memory", "cards")
    zeroed = ("to_tokens", "to_pixels", *tables)
    compiled = ("forward", "detail")

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        area, grids = config.patch**2, len(config.scene_memory)
        self.memory = nn.ParameterList(torch.zeros(grid.rows, MEMORY_FEATURES) for grid in config.scene_memory)
        self.cards = nn.Parameter(torch.zeros(FACINGS * BILLBOARD_ROWS * BILLBOARD_COLUMNS, BILLBOARD_FEATURES))
        inputs = 6 + (BILLBOARD_FEATURES + 9 + config.buttons) + (grids and grids * MEMORY_FEATURES + 6)
        self.encode = nn.Sequential(nn.Linear(inputs, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH))
        self.to_tokens = nn.Linear(area * TOKEN_FEATURES, config.dim)
        self.from_tokens = nn.Linear(config.dim, area * TOKEN_FEATURES)
        self.mix = nn.Linear(TOKEN_FEATURES, WIDTH, bias=False)
        self.paint = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU())
        self.to_pixels = nn.Linear(WIDTH, config.channels)

    @classmethod
    def is_used(cls, config: ModelConfig) -> bool:
        return config.state_field

    def start_from_nothing(self, transformer: Any) -> None:
        for weight in self.to_pixels.parameters():
            nn.init.zeros_(weight)

    @classmethod
    def fitted_weight(cls, key: str, weight: Tensor, old: Description, new: Description) -> Tensor | None:
        if old.config.scene_memory != new.config.scene_memory:  # the field had other inputs
            return None
        if key != "state_field.encode.0.weight":
            return weight
        own, doing = weight.tensor_split([weight.shape[1] - old.config.buttons], dim=1)
        return torch.cat([own, columns_by_name(doing, old.game.buttons, new.game.buttons)], 1)

    @classmethod
    def condition(cls, config: ModelConfig, now: Situation) -> dict[str, np.ndarray]:
        game, poses, metres = now.game, now.poses, now.game.metres_per_unit
        bases, eye = ray_bases(poses, game.camera), eyes(poses, game.camera)
        if game.camera.extent:  # the same picture from higher up, so that its rays are of about unit length
            eye[..., 2] = height = max(game.camera.extent) / 2
            bases[..., :2, :] /= height
        parts = [
            bases.reshape(*poses.yaw.shape, 9),
            eye * metres,
            poses.position * metres,
            np.radians(poses.yaw[..., None]),
            poses.alive[..., None] * game.body_or_person.height * metres,
            np.repeat(now.colours[:, None], len(poses), 1),
            np.exp(-now.seconds_alive[..., None] / SPAWN_FADE),
            now.buttons,
        ]
        arrays = {"bodies": np.concatenate(parts, -1, dtype=np.float32)}
        if not config.scene_memory:
            return arrays
        shape, surfaces = (*poses.yaw.shape, math.prod(config.latent_size)), now.surfaces
        if game.camera.is_top_down:
            return arrays | {"surfaces": np.zeros(shape, np.int8)}
        if now.level is None:
            raise InputError("the model draws a level from its mesh, but neither scene nor checkpoint has one")
        if surfaces is None:
            surfaces = np.full(shape, -1, np.int32)
            if drawn := list(now.drawn):
                surfaces[drawn] = surfaces_seen(now.level, poses.of_players(drawn), game.camera, config.latent_size)
        return arrays | {"surfaces": surfaces}

    def plan(self, transformer: Any, plan: Plan, controls: Controls, past: Controls) -> Plan:
        return plan.having(self.name, self(plan_sight(self.config, controls, transformer.device)))

    def embed(self, transformer: Any, x: Tensor, hubs: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
        return x + plan.adapted[self.name].tokens, hubs

    def predict(self, prediction: Tensor, x: Tensor, plan: Plan) -> Tensor:
        return prediction + self.detail(x, plan.adapted[self.name].pixels)

    def forward(self, sight: Sight) -> Field:
        cameras, (batch, frames, views) = Cameras.of(sight), sight.viewers.shape
        at_once = sight.points.is_cuda or torch.is_grad_enabled()
        step = len(cameras.eye) if at_once else max(1, CPU_PIXELS // sight.points.shape[1])
        some_views = zip(*(part.split(step) for part in cameras), strict=True)
        pixels, *more = (self._pixels(Cameras(*some), sight) for some in some_views)
        pixels = torch.cat([pixels, *more]) if more else pixels
        pixels = pixels.view(batch, views, frames, *self.config.latent_size, WIDTH)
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
        before, layer, after = self.paint
        return self.to_pixels(activated(layer, after, before(pixels + self.mix(steering)))).permute(0, 1, 5, 2, 3, 4)

    def _pixels(self, cameras: Cameras, sight: Sight) -> Tensor:
        """[N * X, WIDTH]. The first layer is applied to each kind of feature apart: most pixels show no player."""
        rays = dot(cameras.bases.permute(2, 1, 0)[..., None], sight.points)  # [3, N, X]
        depth = torch.full_like(rays[0], FAR)
        plain = [*(rays * 0.5), *(part.expand_as(depth) for part in (*sight.points[:2], cameras.newness[:, None]))]
        remembered: list[Tensor] = []
        if self.memory:
            assert sight.planes is not None
            depth, seen, remembered = self._level(cameras, sight.planes, rays)
            plain += seen
        first: Any
        first, activation, second = self.encode
        dtype, sizes = first.weight.dtype, [len(plain), MEMORY_FEATURES * len(remembered)]
        of_plain, of_memory, of_cards = first.weight.split([*sizes, first.in_features - sum(sizes)], 1)
        hidden = F.linear(torch.stack(plain).flatten(1).to(dtype).T, of_plain, first.bias)
        if remembered:
            hidden = torch.addmm(hidden, torch.cat(remembered, -1).flatten(0, 1).to(dtype), of_memory.T)
        shape = sight.shape
        covered = footprints(cameras, rays, shape) if shape.is_top_down else billboards(cameras, rays, depth, shape)
        where, features = covered.where, self._sprites(covered)
        if where is None:
            return second(activation(hidden + F.linear(features.to(dtype), of_cards)))
        # In bfloat16, a CPU would build and keep a kernel for each number of pixels.
        update = F.linear(features.float(), of_cards.float())
        return second(activation(hidden.index_add_(0, where, update.to(hidden.dtype))))

    def _level(self, cameras: Cameras, planes: Tensor, rays: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The depth [N, X], features of the surface [N, X], and what each grid remembers of it [N, X, features]."""
        met = planes.gather(1, cameras.surface.flatten().expand(len(planes), -1)).view(-1, *cameras.surface.shape)
        normal, (offset,), along, upward, (plane,) = met.split([3, 1, 3, 3, 1])
        eye, slope = cameras.eye.T[..., None], dot(normal, rays)
        steepness = slope.abs()
        hit = steepness > 1e-6
        depth = torch.where(hit, (offset - dot(normal, eye)) / slope, FAR).clamp(0.01, FAR)
        point = torch.addcmul(eye, depth, rays)
        u, v, salt = dot(point, along), dot(point, upward), plane.long() * 805_459_861
        remembered = []
        for grid, table in zip(self.config.scene_memory, self.memory, strict=True):
            # Cells that are neighbours in a row stay neighbours in the table; rows and planes are scattered.
            column, row = u / grid.cell, v / grid.cell
            left, top = column.floor(), row.floor()
            i, j = left.long(), top.long()
            lefts = [(i + (line * 2_654_435_761 ^ salt)) % grid.rows for line in (j, j + 1)]
            corners = [cell for at in lefts for cell in (at, torch.where(at == grid.rows - 1, 0, at + 1))]
            remembered.append(_bilinear(table, corners, column - left, row - top))
        return depth, [*normal, depth.log() / 2 - 1, (steepness + 0.02).log() / 2, hit.float()], remembered

    def _sprites(self, covered: Covered) -> Tensor:
        """[K, features] of the pixels that show a player: a learned picture of the body, and what is known of it."""
        u, v = ((value + 0.5).clamp(0, 0.999) for value in (covered.u, covered.v))
        column, row = u * (BILLBOARD_COLUMNS - 1), v * (BILLBOARD_ROWS - 1)
        first_row = (covered.side * (FACINGS / math.tau)).floor().long() % FACINGS * BILLBOARD_ROWS
        cell = (first_row + row.long()) * BILLBOARD_COLUMNS + column.long()
        if covered.where is None:  # the others spread their zero gradient, or a GPU would queue them on one row
            spread = torch.arange(len(cell), device=u.device) % (len(self.cards) - BILLBOARD_COLUMNS - 1)
            cell = cell.where(covered.mask, spread)
        corners = [cell + step for step in (0, 1, BILLBOARD_COLUMNS, BILLBOARD_COLUMNS + 1)]
        known = torch.stack([torch.ones_like(u), *covered.features], 1)
        features = torch.cat([_bilinear(self.cards, corners, column.frac(), row.frac()), known], 1)
        return features * covered.mask[:, None] if covered.where is None else features
