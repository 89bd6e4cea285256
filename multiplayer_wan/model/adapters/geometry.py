"""The geometry adapter: each token knows which place it shows, and tokens that show the same place meet in attention.

A place is added to its token as Fourier features, and rotates the token's queries and keys as RoPE does. Attention
then depends on how far apart two places are, whichever views and frames show them. Lengths are in metres.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multiplayer_wan.model.adapters.base import Adapter, Situation
from multiplayer_wan.model.config import Geometry, ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.plan import Plan
from multiplayer_wan.model.rope import placed_angles
from multiplayer_wan.world.cameras import eyes, view_axes
from multiplayer_wan.world.sight import picture_points, places_shown

WAVES, PICTURE_OCTAVES, WIDTH = 48, 4, 256
RAY_FEATURES, PLAYER_FEATURES = 5, 6
GAIN_SCALE = 8.0  # the gains have a long way to go, at the small rates that trained weights bear
SAME_PLACE_BIAS = 1.0
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def wave_vectors(geometry: Geometry, count: int) -> np.ndarray:
    """float32 [count, 3], in radians a metre: from the shortest wave to the longest, in directions spread evenly."""
    number = np.arange(count)
    rise = np.zeros(count) if geometry.flat else (number * np.sqrt(2) + 0.5) % 1 * 2 - 1
    across = np.sqrt(1 - rise**2) * np.exp(1j * GOLDEN_ANGLE * number)
    rates = 2 * np.pi / np.geomspace(geometry.shortest, geometry.longest, count)
    return (np.stack([across.real, across.imag, rise], -1) * rates[:, None]).astype(np.float32)


class GeometryAdapter(Adapter):
    name = "geometry"
    zeroed = ("to_tokens", "to_hubs", "gain")

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        assert config.geometry
        self._rotated = np.flatnonzero(placed_angles(config)) + config.time_angles
        self._waves = np.concatenate([wave_vectors(config.geometry, count) for count in (WAVES, len(self._rotated))])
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
        self.gain = nn.Parameter(torch.zeros(len(self._rotated))) if config.geometry.added else None

    @classmethod
    def is_used(cls, config: ModelConfig) -> bool:
        return config.geometry is not None

    @torch.no_grad()
    def start_from_nothing(self, transformer: Any) -> None:
        """Queries and keys that start alike in the rotated channels meet at the same place from the first step."""
        for block in transformer.blocks:
            for projection in (block.self_attn.q, block.self_attn.k):
                projection.bias.view(self.config.heads, -1, 2)[:, self._rotated] = SAME_PLACE_BIAS

    @classmethod
    def condition(cls, config: ModelConfig, now: Situation) -> dict[str, np.ndarray]:
        """Each token's place, its direction and distance, and whether a surface is known; each body and its looks."""
        game, poses, metres = now.game, now.poses, now.game.metres_per_unit
        points, known = places_shown(poses, game, config.grid, now.level)
        rays = (points - eyes(poses, game.camera)[:, :, None]) * metres
        distance = np.linalg.norm(rays, axis=-1, keepdims=True).clip(min=1e-3)
        middle = poses.position + np.array([0, 0, game.body_or_person.height / 2])
        parts = {
            "places": [points * metres, rays / distance, np.log(distance) / 2, known[..., None]],
            "figures": [middle * metres, -view_axes(poses)[..., 2], np.repeat(now.colours[:, None], len(poses), 1)],
        }
        return {name: np.concatenate(arrays, -1, dtype=np.float32) for name, arrays in parts.items()}

    def embed(self, transformer: Any, x: Tensor, hubs: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
        to_tokens, to_hubs = plan.adapted[self.name]
        return x + to_tokens, hubs + to_hubs

    def plan(self, transformer: Any, plan: Plan, controls: Controls, past: Controls) -> Plan:
        rope, device, dtype = plan.rope, transformer.device, self.to_tokens.weight.dtype
        arrays = controls.of_viewers("places"), controls.of_viewers("figures"), controls.players["figures"]
        places, own, players = (to_device(array.swapaxes(1, 2), device) for array in arrays)
        waves, angles = self._phases(places)
        known = [places[..., 3:], own[..., None, 3:], to_device(self._in_picture, device)]
        tokens = self.to_tokens(nn.functional.silu(self.of_tokens(_joined(waves, known).to(dtype))))

        hubs, angles = tokens.new_zeros(len(tokens), 0, tokens.shape[-1]), angles.flatten(1, 3)
        if self.has_hubs:  # a player's hubs stand where the player does
            players = players.flatten(1, 2).repeat_interleave(self.config.local_hubs, 1)
            hubs = self.to_hubs(nn.functional.silu(self.of_hubs(players[..., 3:].to(dtype))))
            angles = torch.cat([angles, self._phases(players)[1]], 1)
        placeless = (0, 0, 0, rope.shape[1] - angles.shape[1])
        hubs, angles = nn.functional.pad(hubs, placeless), nn.functional.pad(angles, placeless)

        if self.gain is not None:
            angles = angles * (GAIN_SCALE * self.gain.float())
        angles = angles.new_zeros(rope.shape[:-1]).index_copy(-1, to_device(self._rotated, device), angles)
        rotated = torch.view_as_complex(rope) * torch.complex(angles.cos(), angles.sin())
        return plan._replace(rope=torch.view_as_real(rotated)).having(self.name, (tokens, hubs))

    def _phases(self, places: Tensor) -> Sequence[Tensor]:
        """Of the Fourier features, and of the rotation."""
        with torch.autocast(places.device.type, enabled=False):
            return (places[..., :3] @ to_device(self._waves.T, places.device)).split([WAVES, len(self._rotated)], -1)


def _joined(phases: Tensor, features: list[Tensor]) -> Tensor:
    return torch.cat([phases.cos(), phases.sin(), *(part.expand(*phases.shape[:-1], -1) for part in features)], -1)
