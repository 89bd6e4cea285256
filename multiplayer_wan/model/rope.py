"""RoPE, the rotary position embedding. Angles are computed on demand in float64, so a world can run for any length."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multiplayer_wan.model.config import ModelConfig


def frequencies(count: int) -> np.ndarray:
    return 10000.0 ** (-np.arange(count) / count)


def rope_table(angles: np.ndarray) -> Tensor:
    """float32 [..., angles, 2]: the cosine and sine of each angle."""
    return torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)], -1, dtype=np.float32))


def apply_rope(x: Tensor, rope: Tensor) -> Tensor:
    """Rotates neighbouring channels of x [..., heads, d] by `rope` [..., d / 2, 2], alike in every head."""
    wide, rope = x.float(), rope.unsqueeze(-3)
    if not torch.compiler.is_compiling():
        rotated = torch.view_as_complex(wide.unflatten(-1, (-1, 2))) * torch.view_as_complex(rope)
        return torch.view_as_real(rotated).flatten(-2).to(x.dtype)
    # The compiler cannot fuse complex numbers. It fuses shifted rows into the norm before them, unlike strided pairs.
    cos, sin = rope.unbind(-1)
    cos, sin = torch.stack([cos, cos], -1).flatten(-2), torch.stack([-sin, sin], -1).flatten(-2)
    is_first = torch.arange(x.shape[-1], device=x.device) % 2 == 0
    partner = torch.where(is_first, F.pad(wide, (-1, 1)), F.pad(wide, (1, -1)))
    return (wide * cos + partner * sin).to(x.dtype)


def norm_and_rope(x: Tensor, norm: nn.Module, rope: Tensor, added: Tensor | None = None, run: int = 1) -> Tensor:
    """Queries or keys [..., heads, d] from their projection x [..., D]: normed as a whole, then rotated.

    With x [B, tokens, D], each row of `added` [B, runs, D] is first added to `run` tokens in a row.
    """
    if added is not None:
        spread = added[:, :, None].expand(-1, -1, run, -1).flatten(1, 2)
        x = x + F.pad(spread, (0, 0, 0, x.shape[1] - spread.shape[1]))
    return apply_rope(norm(x).unflatten(-1, (-1, 2 * rope.shape[-2])).to(x.dtype), rope)


def stream_angles(config: ModelConfig, frames: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
    """[..., time angles]: the time bands, then the player's corner of a regular simplex, which hubs lack."""
    bands, pool = len(config.time_bands), config.code_pool
    angles = np.zeros((*frames.shape, config.time_angles))
    angles[..., :bands] = frames[..., None] * frequencies(config.time_angles)[list(config.time_bands)]
    if codes is not None and pool > 1:
        corners = (np.eye(pool) - 1 / pool) / np.sqrt(1 - 1 / pool)
        angles[..., bands : bands + pool] = config.code_strength * corners[codes]
    return angles


def placed_angles(config: ModelConfig) -> np.ndarray:
    """bool [2 * space angles]: those of the row's and the column's angles that the geometry adapter sets."""
    count = round(config.geometry.share * config.space_angles) if config.geometry else 0
    return np.tile(np.arange(config.space_angles) >= config.space_angles - count, 2)


def picture_angles(config: ModelConfig) -> np.ndarray:
    """[tokens of a view, 2 * space angles]: the row's angles, then the column's."""
    cells = np.indices(config.grid).reshape(2, -1).T
    angles = (cells[..., None] * frequencies(config.space_angles)).reshape(len(cells), -1)
    return angles * ~placed_angles(config) if config.geometry and not config.geometry.added else angles
