"""The weights that fine-tuning starts from: a checkpoint or plain Wan, fitted to another game and configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from multiplayer_wan.checkpoint.folder import Scores
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.model.adapters import fresh_weights, is_adapter
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.world.game import Game

PLAIN_WAN = {"buttons": 0, "axes": 0, "camera": "none", "local_hubs": 0, "global_hubs": 0}
NO_GAME = Game(name="none", fps=24)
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
    """Axes are never dropped, because the layers that read them have units that depend on their number."""
    return new.replace(axes=tuple(dict.fromkeys((*old.axes, *new.axes))))


def adapt(start: Model, config: ModelConfig, game: Game) -> tuple[Weights, set[str]]:
    """Weights for `config`, and the names of those that are new. Buttons and axes keep their weights by name."""
    expected = shapes(config)
    kept = {
        key: start.weights.placed(key, tensor.device, tensor.dtype)
        for key, tensor in start.weights.items()
        if key in expected or not (is_adapter(key) or _READING_NORM in key)
    }
    for key in kept.keys() & expected.keys():
        if key == "keyboard_embedding.weight":
            kept[key] = _by_name(kept[key], start.game.buttons, game.buttons)
        elif ".action_mlp." in key and config.axes > start.config.axes:
            kept[key] = _widened(key, kept[key], expected[key].shape, start.config, config)
        elif key == "state_field.encode.0.weight" and config.scene_memory == start.config.scene_memory:
            own, doing = kept[key].tensor_split([kept[key].shape[1] - start.config.buttons], dim=1)
            kept[key] = torch.cat([own, _by_name(doing, start.game.buttons, game.buttons)], 1)
        elif kept[key].numel() == 0 < expected[key].numel() or (
            "state_field" in key and config.scene_memory != start.config.scene_memory
        ):
            del kept[key]  # the hub seeds of a model without hubs, or a field that had other inputs
    fresh = fresh_weights({key: like for key, like in expected.items() if key not in kept}, kept)
    for key, like in expected.items():
        if _READING_NORM in key and key not in kept:
            fresh[key] = torch.full(like.shape, key.endswith("weight"), dtype=kept["head.head.weight"].dtype)
    weights = Weights(start.weights.source, kept | fresh)
    weights.check(expected)
    return weights, set(fresh)


def _by_name(embedding: Tensor, old: tuple[str, ...], new: tuple[str, ...]) -> Tensor:
    """A new button starts at zero: pressing it changes nothing until it is learned."""
    padded = torch.nn.functional.pad(embedding, (0, 1))
    return padded[:, [old.index(name) if name in old else -1 for name in new]]


def _widened(key: str, tensor: Tensor, shape: torch.Size, old: ModelConfig, new: ModelConfig) -> Tensor:
    """The axis network's input gains the new axes at the end of each action row, with zero weights."""
    row, axis = torch.meshgrid(torch.arange(old.action_rows), torch.arange(old.axes), indexing="ij")
    places = torch.cat([torch.arange(old.dim), old.dim + (row * new.axes + axis).flatten()])
    for side, size in enumerate(shape):
        if tensor.shape[side] == len(places) != size:
            grown = (*tensor.shape[:side], size, *tensor.shape[side + 1 :])
            tensor = tensor.new_full(grown, key.endswith("action_mlp.0.weight")).index_copy(side, places, tensor)
    return tensor
