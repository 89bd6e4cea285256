"""Which pixels of each view show a player, for the state field: an upright billboard, or a footprint from above.

X is the pixels of a view; lengths are in metres.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from multiplayer_wan.world.game import Game

BILLBOARD_BOTTOM, BILLBOARD_TOP = -0.15, 1.15  # in body heights: room for a weapon and a stride
BILLBOARD_CORE = 0.5  # of the billboard's width; a farther core is drawn in front of a nearer one's empty margin
FOOTPRINT_MARGIN = 1.5  # times the body's length and width: room for wheels, limbs and smoothed edges
FAR = 1000.0


class Shape(NamedTuple):
    """How a game's bodies lie in its pictures."""

    is_top_down: bool
    shows_self: bool
    board_width: float  # in body heights
    footprint: tuple[float, float]

    @classmethod
    def of(cls, game: Game) -> Self:
        body, metres = game.body_or_person, game.metres_per_unit
        length, width = body.footprint
        board_width = max(1.0, math.hypot(length, width) / body.height) if body.length else 1.0
        return cls(game.camera.is_top_down, game.camera.has_own_body, board_width, (length * metres, width * metres))


class Sight(NamedTuple):
    """float32 but for the indices. Leading axes are [B, F]; V is the views, and P all players."""

    points: Tensor  # [3, X]
    viewers: Tensor  # [..., V]: the player of each view
    bases: Tensor  # [..., P, 3, 3]
    eye: Tensor  # [..., P, 3]
    feet: Tensor  # [..., P, 3]
    yaw: Tensor  # [..., P], in radians
    height: Tensor  # [..., P], of the body; 0 for a player who is not drawn
    looks: Tensor  # [..., P, 4 + buttons]: colour, how new the life is, and what the player is doing
    surface: Tensor | None  # [..., V, X]: a column of `planes`
    planes: Tensor | None  # [11, triangles + 1]; the last column, for rays that meet nothing, is zero
    shape: Shape


class Cameras(NamedTuple):
    """N views in one list."""

    bases: Tensor  # [N, 3, 3]
    eye: Tensor  # [N, 3]
    newness: Tensor  # [N]
    ahead: Tensor  # [N, 2], horizontal
    boards: Tensor  # [N, P, 5 + looks]: distance, out of sight if not drawn; three terms that place it; facing
    surface: Tensor  # [N, X], or [N, 0] without a level

    @classmethod
    def of(cls, sight: Sight) -> "Cameras":
        """Axes are [B, F, viewer, other]."""
        players = sight.height.shape[-1]
        own = torch.cat([sight.bases.flatten(-2), sight.eye, sight.looks[..., 3:4]], -1)
        bases, eye, newness = own.take_along_dim(sight.viewers[..., None], 2).split([9, 3, 1], -1)
        right = F.normalize(bases[..., :4:3], dim=-1)
        ahead = torch.stack([-right[..., 1], right[..., 0]], -1)
        offset = sight.feet[:, :, None] - eye[:, :, :, None]
        distance, sideways = ((offset[..., :2] * axis[:, :, :, None]).sum(-1) for axis in (ahead, right))
        height = sight.height[:, :, None]
        is_other = sight.viewers[..., None] != torch.arange(players, device=eye.device)
        is_drawn = (height > 0) & (is_other | sight.shape.shows_self)
        if sight.shape.is_top_down:
            facing = sight.yaw[:, :, None] - torch.atan2(right[..., 1], right[..., 0])[..., None]
            terms = [torch.where(is_drawn, 0, 2 * FAR), distance, sideways, is_other.float()]
        else:
            is_drawn = is_drawn & (distance > 0.05)
            scale = torch.where(is_drawn, 1 / height, 0)
            facing = sight.yaw[:, :, None] - torch.atan2(offset[..., 1], offset[..., 0])
            terms = [
                torch.where(is_drawn, distance, 2 * FAR),
                distance * scale,
                sideways * scale,
                offset[..., 2] * scale,
            ]
        boards = torch.cat([torch.stack([*terms, facing], -1), sight.looks[:, :, None].expand(*facing.shape, -1)], -1)
        surface = sight.viewers[..., None][..., :0] if sight.surface is None else sight.surface
        parts = (bases.unflatten(-1, (3, 3)), eye, newness[..., 0], ahead, boards, surface)
        return cls(*(part.transpose(1, 2).flatten(0, 2) for part in parts))


class Covered(NamedTuple):
    """K pixels: those that show a player or, where shapes must not follow the data, all N * X."""

    mask: Tensor  # bool [N * X]
    where: Tensor | None  # [K]; None for all
    u: Tensor  # [K], from -0.5 to 0.5 over the billboard
    v: Tensor
    side: Tensor  # [K]: the angle from which the body is seen
    features: list[Tensor]  # [K] each


def dot(a: Sequence[Tensor] | Tensor, b: Sequence[Tensor] | Tensor) -> Tensor:
    """Over the first axis, where each term is one contiguous sweep. Autocast would round a matrix product."""
    total = a[0] * b[0]
    for axis in range(1, len(a)):
        total = torch.addcmul(total, a[axis], b[axis])
    return total


def _is_sparse(rays: Tensor) -> bool:
    return not (rays.is_cuda or torch.compiler.is_compiling())


def _crossing(board: Tensor, across: Tensor, rise: Tensor, width: float) -> tuple[Tensor, Tensor]:
    """Where a ray crosses a billboard [terms, ...], from -0.5 to 0.5 over it: linear in the ray's two slopes."""
    height = BILLBOARD_TOP - BILLBOARD_BOTTOM
    u = torch.addcmul(-board[2] / width, board[1] / width, across)
    return u, torch.addcmul(-(board[3] + BILLBOARD_BOTTOM) / height - 0.5, board[1] / height, rise)


def _covered(
    order: Tensor, limit: int, boards: Tensor, values: list[Tensor]
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """The pixels whose `order` [N, X] is below the limit; their billboards, by its remainder; their `values`."""
    players = boards.shape[2]
    mask, view = (order < limit).flatten(), torch.arange(len(order), device=order.device)[:, None]
    of_pixels = torch.stack([order, view.expand_as(order), *values]).flatten(1)
    where = mask.nonzero()[:, 0] if _is_sparse(order) else None
    of_pixels = of_pixels if where is None else of_pixels[:, where]
    return (
        mask,
        where,
        boards.flatten(1)[:, of_pixels[1].long() * players + of_pixels[0].long() % players],
        of_pixels[2:],
    )


def billboards(cameras: Cameras, rays: Tensor, depth: Tensor, shape: Shape) -> Covered:
    """`rays` are [3, N, X], and end at `depth` [N, X]."""
    ahead = cameras.ahead.T[..., None]
    pace = dot(ahead, rays).clamp(min=1e-3)
    across, rise, reach = dot([ahead[1], -ahead[0]], rays) / pace, rays[2] / pace, depth * pace
    boards = cameras.boards.take_along_dim(cameras.boards[..., :1].argsort(1), 1).permute(2, 0, 1)  # nearest first
    if _is_sparse(rays):
        boards = boards[..., : max(1, int((boards[0] < FAR).sum(1).max()))]
    players = boards.shape[2]

    # Axes are [N, P, X]. It is all float arithmetic, because a CPU is several times slower at masks.
    u, v = (value.abs_() for value in _crossing(boards[..., None], across[:, None], rise[:, None], shape.board_width))
    # A sprite's feet reach a little below the floor, so a surface just in front of the billboard does not hide it.
    behind = boards[0, ..., None] - (reach * 1.1 - 0.3)[:, None]
    misses = torch.maximum(u, v).clamp_(min=behind).ge_(0.5)
    rank = torch.arange(players, device=u.device, dtype=u.dtype)[:, None]
    order = u.gt_(BILLBOARD_CORE / 2).add_(misses, alpha=2).mul_(players).add_(rank).amin(1)

    mask, where, board, (across, rise, reach) = _covered(order, 2 * players, boards, [across, rise, reach])
    clearance, facing = ((reach / board[0]).log() * 10).clamp(-1, 1), board[4]
    features = [board[0].log() / 2, clearance, facing.cos(), facing.sin(), *board[5:]]
    return Covered(mask, where, *_crossing(board, across, rise, shape.board_width), facing, features)


def footprints(cameras: Cameras, rays: Tensor, shape: Shape) -> Covered:
    """Each pixel shows the body whose middle it is nearest to, in that body's own lengths and widths."""
    ahead, height, boards = cameras.ahead.T[..., None], cameras.eye[:, 2:], cameras.boards.permute(2, 0, 1)
    up, right = dot(ahead, rays) * height, dot([ahead[1], -ahead[0]], rays) * height

    def on_body(board: Tensor, up: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        x, y, cos, sin = right - board[2], up - board[1], board[4].cos(), board[4].sin()
        length, width = (FOOTPRINT_MARGIN * side for side in shape.footprint)
        return (x * sin - y * cos) / width, (x * cos + y * sin) / length

    u, v = on_body(boards[..., None], up[:, None], right[:, None])
    outwards, nearest = (torch.maximum(u.abs(), v.abs()) + boards[0, ..., None]).min(1)
    players = boards.shape[2]
    order = (nearest + players * (outwards >= 0.5)).float()
    mask, where, board, (up, right, outwards) = _covered(order, players, boards, [up, right, outwards])
    inside = ((0.5 - FOOTPRINT_MARGIN * outwards) * 10).clamp(-1, 1)
    features = [board[3], inside, board[4].cos(), board[4].sin(), *board[5:]]
    return Covered(mask, where, *on_body(board, up, right), torch.zeros_like(up), features)
