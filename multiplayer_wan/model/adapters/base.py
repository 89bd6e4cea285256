"""What an adapter is: something added around Wan's backbone, with all that the rest of the toolkit must know of it.

B is the batch, P players, F latent frames, L the tokens of a view and D the model's width.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.plan import Plan
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.state import States

LoraLayers = Mapping[str, Sequence[str]]  # the linear layers in each of some modules of a block


class Situation(NamedTuple):
    """The world at the latent frames that are about to be made."""

    game: Game
    level: Level | None
    poses: States
    colours: np.ndarray  # [P, 3], from -1 to 1
    seconds_alive: np.ndarray  # [P, F]; infinite for a player who has not been seen dead
    buttons: np.ndarray  # [P, F, buttons]: those held just before the frame
    drawn: Sequence[int]  # the players whose views are wanted
    surfaces: np.ndarray | None  # [P, F, pixels]: the level's triangle at each, if the footage was encoded with them


class Description(NamedTuple):
    config: ModelConfig
    game: Game


class Adapter(nn.Module):
    """Every hook does nothing unless overridden. Its own modules are saved as `name`.*."""

    name: ClassVar[str]
    # These name modules or weights by one part of their dotted path.
    parts: ClassVar[tuple[str, ...]] = ()  # those that it adds to the transformer or the blocks under other names
    zeroed: ClassVar[tuple[str, ...]] = ()  # start at zero on trained weights, so that it changes nothing at first
    tables: ClassVar[tuple[str, ...]] = ()  # lookup tables, which learn at the recipe's `table_rate`
    lora_layers: ClassVar[LoraLayers] = {}  # of the parts that are too large to train whole under LoRA
    suits_muon: ClassVar[bool] = True  # its matrices inside the blocks
    compiled: ClassVar[tuple[str, ...]] = ()  # methods that are worth compiling for training

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def is_used(cls, config: ModelConfig) -> bool:
        return cls.name in config.adapters

    @classmethod
    def extend_block(cls, config: ModelConfig, block: Any, layer: int) -> None:
        """Adds modules to a block."""

    def attach(self, transformer: Any) -> None:
        transformer.add_module(self.name, self)

    def start_from_nothing(self, transformer: Any) -> None:
        """Changes PyTorch's random starting values, in a model that has no trained weights."""

    @classmethod
    def fresh_weight(cls, key: str, like: Tensor, trained: Mapping[str, Tensor]) -> Tensor:
        """The starting value of a weight that is added to `trained` ones. `like` is empty, and may be filled."""
        if has_part(key, cls.zeroed):
            return like.zero_()
        return nn.init.xavier_uniform_(like) if like.ndim == 2 else like.fill_(key.endswith("weight"))

    @classmethod
    def fitted_weight(cls, key: str, weight: Tensor, old: Description, new: Description) -> Tensor | None:
        """A trained weight for another game or configuration; None if it must start afresh."""
        return weight

    @classmethod
    def condition(cls, config: ModelConfig, now: Situation) -> dict[str, np.ndarray]:
        """Arrays [P, F, ...] that `plan` will find in `controls.players`. It runs on the host, without weights."""
        return {}

    def plan(self, transformer: Any, plan: Plan, controls: Controls, past: Controls) -> Plan:
        """Adds what all denoising steps of a pass share, by `plan.having(self.name, ...)`."""
        return plan

    def embed(self, transformer: Any, x: Tensor, hubs: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
        """The first block's tokens [B, P, F, L, D] and hubs [B, hub tokens, D]."""
        return x, hubs

    def predict(self, prediction: Tensor, x: Tensor, plan: Plan) -> Tensor:
        """The prediction [B, P, channels, F, h, w], given the tokens that it was made from."""
        return prediction


def has_part(key: str, parts: Sequence[str] | Mapping[str, object]) -> bool:
    return any(part in parts for part in key.split("."))


def columns_by_name(weight: Tensor, old: tuple[str, ...], new: tuple[str, ...]) -> Tensor:
    """A new button starts at zero: pressing it changes nothing until it is learned."""
    return torch.nn.functional.pad(weight, (0, 1))[:, [old.index(name) if name in old else -1 for name in new]]
