"""The weights that fine-tuning starts from: a checkpoint or plain Wan, fitted to another game and configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from multiplayer_wan.checkpoint.folder import Scores
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.model.adapters import fresh_weights, owner
from multiplayer_wan.model.adapters.base import Description, has_part
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.world.game import Game

PLAIN_WAN = {"buttons": 0, "axes": 0, "camera": "none", "local_hubs": 0, "global_hubs": 0}
NO_GAME = Game(name="none", fps=24)
_TEXT_PARTS = ("cross_attn", "text_embedding")
_READING_NORM = ".norm3."  # only a block that reads text or buttons has one


@dataclass(frozen=True)
class Model:
    """A model whose weights are still in their files."""

    config: ModelConfig
    game: Game
    weights: Weights
    base: str | None  # has the VAE and the text encoder
    folder: Path
    trained_on: tuple[str, ...] = ()
    scores: Scores | None = None


def shapes(config: ModelConfig) -> dict[str, Tensor]:
    with torch.device("meta"):
        return Transformer(config).state_dict()


def config_for(game: Game, settings: Mapping[str, Any], source: object = "model") -> ModelConfig:
    return ModelConfig.parse({**settings, "buttons": len(game.buttons), "axes": len(game.axes)}, source)


def inherited_settings(config: ModelConfig, game: Game) -> dict[str, Any]:
    """Plain Wan passes on only its sizes, and so gains the adapters that it lacks."""
    return config.model_dump(exclude=set(PLAIN_WAN) if game == NO_GAME else None)


def game_after(old: Game, new: Game) -> Game:
    """It has the controls of `new`. Footage that merely leaves some of its own game's unused takes none away."""
    if old.name == new.name and set(new.buttons) <= set(old.buttons) and set(new.axes) <= set(old.axes):
        return new.replace(buttons=old.buttons, axes=old.axes)
    return new.replace(axes=tuple(axis for axis in with_all_axes(old, new).axes if axis in new.axes))


def with_all_axes(old: Game, new: Game) -> Game:
    """The old ones come first, and so keep their places in the weights."""
    return new.replace(axes=tuple(dict.fromkeys((*old.axes, *new.axes))))


def adapt(start: Model, config: ModelConfig, game: Game) -> tuple[Weights, set[str]]:
    """Weights for `config`, and the names of those that are new. Buttons and axes keep their weights by name."""
    expected = shapes(config)
    kept = {
        key: start.weights.placed(key, tensor.device, tensor.dtype)
        for key, tensor in start.weights.items()
        if key in expected or not (owner(key) or _READING_NORM in key)
    }
    old, new = Description(start.config, start.game), Description(config, game)
    for key in kept.keys() & expected.keys():
        if (adapter := owner(key)) and (fitted := adapter.fitted_weight(key, kept.pop(key), old, new)) is not None:
            kept[key] = fitted
    fresh = fresh_weights({key: like for key, like in expected.items() if key not in kept}, kept)
    for key, like in expected.items():
        if key not in kept and (_READING_NORM in key or (has_part(key, _TEXT_PARTS) and not start.config.text_dim)):
            fresh[key] = _silent_reader(key, like.shape).to(kept["head.head.weight"].dtype)
    weights = Weights(start.weights.source, kept | fresh)
    weights.check(expected)
    return weights, set(fresh)


def _silent_reader(key: str, shape: torch.Size) -> Tensor:
    """A weight of the layers that read text, which change nothing at first."""
    if len(shape) == 1 or ".o." in key:
        return torch.full(shape, "norm" in key and key.endswith("weight"))
    return torch.randn(shape) / shape[1] ** 0.5
