"""The geometry adapter: each token knows which place it shows, and tokens that show the same place meet in attention.

A place is added to its token as Fourier features, and turns the token's queries and keys as RoPE does. Attention
then depends on how far apart two places are, whichever views and frames show them. Lengths are in metres.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from multiplayer_wan.model.config import Geometry, ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.rope import placed_angles
from multiplayer_wan.world.cameras import eyes, view_axes
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.sight import picture_points, places_shown
from multiplayer_wan.world.state import States

WAVES, PICTURE_OCTAVES, WIDTH = 48, 4, 256
RAY_FEATURES, PLAYER_FEATURES = 5, 6
GAIN_SCALE = 8.0  # the gains have a long way to go, at the small rates that trained weights bear
SAME_PLACE_BIAS = 1.0
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


class Placed(NamedTuple):
    tokens: Tensor  # [B, P, F, L, D], added to the patch tokens
    hubs: Tensor  # [B, hub tokens, D], added to the hub seeds


def token_places(config: ModelConfig, poses: States, game: Game, level: Level | None) -> np.ndarray:
    """float32 [P, F, L, 3 + RAY_FEATURES]: the place, its direction and distance, and whether a surface is known."""
    points, known = places_shown(poses, game, config.grid, level)
    rays = (points - eyes(poses, game.camera)[:, :, None]) * game.metres_per_unit
    distance = np.linalg.norm(rays, axis=-1, keepdims=True).clip(min=1e-3)
    parts = [points * game.metres_per_unit, rays / distance, np.log(distance) / 2, known[..., None]]
    return np.concatenate(parts, -1, dtype=np.float32)


def player_places(poses: States, game: Game, colours: np.ndarray) -> np.ndarray:
    """float32 [P, F, 3 + PLAYER_FEATURES]: the middle of the body, where it faces, and `colours` [P, 3]."""
    middle = poses.position + np.array([0, 0, game.body_or_person.height / 2])
    parts = [middle * game.metres_per_unit, -view_axes(poses)[..., 2], np.repeat(colours[:, None], len(poses), 1)]
    return np.concatenate(parts, -1, dtype=np.float32)


def wave_vectors(geometry: Geometry, count: int) -> np.ndarray:
    """float32 [count, 3], in radians a metre: from the shortest wave to the longest, in directions spread evenly."""
    number = np.arange(count)
    rise = np.zeros(count) if geometry.flat else (number * np.sqrt(2) + 0.5) % 1 * 2 - 1
    level = np.sqrt(1 - rise**2) * np.exp(1j * GOLDEN_ANGLE * number)
    rates = 2 * np.pi / np.geomspace(geometry.shortest, geometry.longest, count)
    return (np.stack([level.real, level.imag, rise], -1) * rates[:, None]).astype(np.float32)


class GeometryAdapter(nn.Module):
    """With its outputs and its gains at zero it changes nothing, so it can be added to trained weights."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        assert config.geometry
        self.config, self._turned = config, np.flatnonzero(placed_angles(config)) + config.time_angles
        self._waves = np.concatenate([wave_vectors(config.geometry, count) for count in (WAVES, len(self._turned))])
        phases = picture_points(config.grid)[:, :2, None] * (np.pi / 2 * 2.0 ** np.arange(PICTURE_OCTAVES))
        self._in_picture = np.concatenate([np.cos(phases), np.sin(phases)], -1, dtype=np.float32).reshape(
            len(phases), -1
        )
        self.of_tokens = nn.Linear(2 * WAVES + RAY_FEATURES + PLAYER_FEATURES + 4 * PICTURE_OCTAVES, WIDTH)
        self.to_tokens = nn.Linear(WIDTH, config.dim)
        self.has_hubs = config.groups == "sight" and config.local_hubs > 0
        if self.has_hubs:
            self.of_hubs = nn.Linear(PLAYER_FEATURES, WIDTH)
            self.to_hubs = nn.Linear(WIDTH, config.dim)
        self.gain = nn.Parameter(torch.zeros(len(self._turned))) if config.geometry.added else None

    @torch.no_grad()
    def favour_same_place(self, blocks: Iterable[Any]) -> None:
        """For random weights: queries and keys that start alike in the turned channels meet from the first step."""
        for block in blocks:
            for projection in (block.self_attn.q, block.self_attn.k):
                projection.bias.view(self.config.heads, -1, 2)[:, self._turned] = SAME_PLACE_BIAS

    def forward(self, controls: Controls, turn: Tensor) -> tuple[Placed, Tensor]:
        """What to add to the tokens, and `turn` [B, tokens, d / 2, 2] with their places in it."""
        assert controls.places is not None and controls.players is not None
        device, dtype = turn.device, self.to_tokens.weight.dtype
        places, players = (to_device(part.swapaxes(1, 2), device) for part in (controls.places, controls.players))
        own = players.take_along_dim(to_device(controls.whose_views.swapaxes(1, 2), device)[..., None], 1)
        waves, angles = self._phases(places)
        known = [places[..., 3:], own[..., None, 3:], to_device(self._in_picture, device)]
        tokens = self.to_tokens(nn.functional.silu(self.of_tokens(_joined(waves, known).to(dtype))))

        hubs, angles = tokens.new_zeros(len(tokens), 0, tokens.shape[-1]), angles.flatten(1, 3)
        if self.has_hubs:  # a player's hubs stand where the player does
            players = players.flatten(1, 2).repeat_interleave(self.config.local_hubs, 1)
            hubs = self.to_hubs(nn.functional.silu(self.of_hubs(players[..., 3:].to(dtype))))
            angles = torch.cat([angles, self._phases(players)[1]], 1)
        placeless = (0, 0, 0, turn.shape[1] - angles.shape[1])
        hubs, angles = nn.functional.pad(hubs, placeless), nn.functional.pad(angles, placeless)

        if self.gain is not None:
            angles = angles * (GAIN_SCALE * self.gain.float())
        angles = angles.new_zeros(turn.shape[:-1]).index_copy(-1, to_device(self._turned, device), angles)
        turned = torch.view_as_complex(turn) * torch.complex(angles.cos(), angles.sin())
        return Placed(tokens, hubs), torch.view_as_real(turned)

    def _phases(self, places: Tensor) -> Sequence[Tensor]:
        """Of the Fourier features, and of the rotation."""
        with torch.autocast(places.device.type, enabled=False):
            return (places[..., :3] @ to_device(self._waves.T, places.device)).split([WAVES, len(self._turned)], -1)


def _joined(phases: Tensor, features: list[Tensor]) -> Tensor:
    return torch.cat([phases.cos(), phases.sin(), *(part.expand(*phases.shape[:-1], -1) for part in features)], -1)
