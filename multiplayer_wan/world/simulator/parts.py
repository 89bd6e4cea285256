"""What the two networks share."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator.config import SimulatorConfig
from multiplayer_wan.world.simulator.senses import Surroundings
from multiplayer_wan.world.world_state import FADING, WorldState

PLACE_GAIN = 4.0  # few samples reach each cell, so cells learn faster than weights


class Bodies(NamedTuple):
    """The part of a batch of `WorldState` that the networks read, as float32 [W, P, ...]."""

    position: Tensor
    yaw: Tensor
    pitch: Tensor
    eye_height: Tensor
    velocity: Tensor
    health: Tensor
    alive: Tensor
    age: Tensor
    traces: Tensor

    @classmethod
    def of(cls, worlds: WorldState) -> Self:
        return cls(*(torch.from_numpy(getattr(worlds, name).astype("float32")) for name in cls._fields))

    def surroundings(self, level: Level | None, config: SimulatorConfig) -> Surroundings | None:
        return Surroundings.of(level, config.body, Bodies(*(values.detach() for values in self))) if level else None


class Controls(nn.Module):
    """Present and past inputs, brought to about unit size."""

    def __init__(self, config: SimulatorConfig) -> None:
        super().__init__()
        self._scales = torch.tensor([1.0] * len(config.game.buttons) + list(config.axis_scales))[:, None]
        self.width = len(self._scales) * (1 + len(FADING))

    def forward(self, bodies: Bodies, inputs: Tensor) -> Tensor:
        return (torch.cat([inputs[..., None], bodies.traces], -1) / self._scales).clamp(-4, 4).flatten(-2)


class Places(nn.Module):
    """Learned features on a floor plan, for what no mesh tells: barrels, lava, or the walls if there is no mesh."""

    def __init__(self, config: SimulatorConfig, cells: int, features: int) -> None:
        super().__init__()
        self.grid = nn.Parameter(torch.zeros(1, features, cells, cells))
        self._centre, self._reach = torch.tensor(config.centre[:2]), config.reach

    def forward(self, position: Tensor) -> Tensor:
        """[..., features] at positions [..., 2 or 3]. They are zero off the plan."""
        where = (position[..., :2] - self._centre).reshape(1, 1, -1, 2) / self._reach
        features = functional.grid_sample(self.grid, where, align_corners=False)[0, :, 0].T
        return PLACE_GAIN * features.reshape(*position.shape[:-1], -1)


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    last = nn.Linear(width, outputs)
    last.weight.data *= 0.1
    last.bias.data *= 0
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(True), nn.Linear(width, width), nn.SiLU(True), last)


def only_where(needed: Tensor, network: nn.Module, features: Sequence[Tensor]) -> Tensor:
    """[outputs, ...] from features that are each [...]. The network runs where `needed`; the rest is zero."""
    rows = needed.flatten().nonzero()[:, 0]
    outputs = network(torch.stack(list(features)).flatten(1).index_select(1, rows).T).T
    return outputs.new_zeros(len(outputs), needed.numel()).index_copy_(1, rows, outputs).view(-1, *needed.shape)


def flat(vectors: Tensor) -> Tensor:
    """The x and y of [..., 2 or 3] as complex numbers, so that turning is a product."""
    return torch.complex(vectors[..., 0], vectors[..., 1])


def spatial(points: Tensor) -> Tensor:
    """Complex numbers as horizontal vectors [..., 3]."""
    return torch.stack([points.real, points.imag, torch.zeros_like(points.real)], -1)


def heading(degrees: Tensor) -> Tensor:
    radians = degrees.deg2rad()
    return torch.complex(radians.cos(), radians.sin())
