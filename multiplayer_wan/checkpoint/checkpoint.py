"""A transformer together with what it needs to run: its game, and the base that has its VAE and text encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import save_file
from torch import Tensor

from multiplayer_wan.checkpoint import multics
from multiplayer_wan.checkpoint.card import model_card
from multiplayer_wan.checkpoint.folder import CARD, CONFIG, SCENE, WEIGHTS, Manifest
from multiplayer_wan.checkpoint.hub import is_local, locate
from multiplayer_wan.checkpoint.wan import WAN, WanParts, backbone_sizes, read_backbone
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.atomic import staged
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.model.adapters import fresh_adapters, is_adapter
from multiplayer_wan.model.codec import Codec, PixelCodec
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.device import choose_device, fastest_dtype
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.world.game import Game

Device = str | torch.device | None


@dataclass(eq=False)
class Checkpoint:
    transformer: Transformer
    game: Game
    base: str | None = None

    @classmethod
    def from_pretrained(
        cls,
        source: str | Path,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        base: str | Path | None = None,
        **changes: Any,
    ) -> Self:
        """Load a folder, a Hub id or "arena-small", in our format or as the published Multics bundle.

        `base` says where else to find the VAE and text encoder. `changes` override the configuration, as `window=7`.
        """
        manifest, weights = read_checkpoint(source)
        base = _lasting_name(base) if base else manifest.base
        if base:
            WanParts(base).download()
        return cls(_filled(manifest.model.replace(**changes), weights, device, dtype), manifest.game, base)

    @classmethod
    def from_wan(
        cls,
        game: Game,
        source: str | Path = WAN,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **changes: Any,
    ) -> Self:
        """A new model for a game: Wan's backbone with untrained adapters."""
        backbone = read_backbone(source)
        config = config_for(game, {**backbone_sizes(backbone), **changes})
        with torch.device("meta"):
            expected = Transformer(config).state_dict()
        backbone.check({key: tensor for key, tensor in expected.items() if not is_adapter(key)})
        backbone.update(fresh_adapters(expected, backbone))
        return cls(_filled(config, backbone, device, dtype), game, _lasting_name(source))

    @property
    def config(self) -> ModelConfig:
        return self.transformer.config

    @cached_property
    def codec(self) -> Codec:
        if self.config.codec == "pixels":
            return PixelCodec(self.config, self.transformer.device)
        return self._parts.codec(self.transformer.device, self.transformer.dtype)

    def encode_text(self, captions: Sequence[str]) -> Tensor:
        """[captions, 512, text width]. The text encoder is loaded for this call and freed after it."""
        return self._parts.encode(captions, self.transformer.device, self.transformer.dtype)

    def save_pretrained(self, folder: str | Path) -> None:
        """Write the model to a new or empty folder, or over an earlier checkpoint."""
        manifest = Manifest(model=self.config, game=self.game, base=self.base)
        write_checkpoint(Path(folder), manifest, self.transformer.state_dict())

    @property
    def _parts(self) -> WanParts:
        return WanParts(self.base or WAN)


def config_for(game: Game, settings: Mapping[str, Any]) -> ModelConfig:
    return ModelConfig.parse({**settings, "buttons": len(game.buttons), "axes": len(game.axes)}, "model")


def read_checkpoint(source: str | Path) -> tuple[Manifest, Weights]:
    folder = locate(source, [CONFIG, WEIGHTS, f"{SCENE}/*", multics.SETTINGS, multics.WEIGHTS])
    if manifest := Manifest.read(folder):
        return manifest, Weights.read(folder / WEIGHTS)
    if (folder / multics.WEIGHTS).exists():
        config, weights = multics.read_bundle(folder)
        return Manifest(model=config, game=OPENCS2, base=_lasting_name(source)), weights
    raise InputError(
        f"{source}: not a world model: it has neither our {CONFIG} nor {multics.WEIGHTS}. "
        "A training run keeps its result in model/; plain Wan weights need fine-tuning first"
    )


def write_checkpoint(folder: Path, manifest: Manifest, tensors: Mapping[str, Tensor]) -> None:
    if folder.exists() and any(folder.iterdir()) and Manifest.read(folder) is None:
        raise InputError(f"{folder}: holds other files; save to a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    # Every file is written in full before any replaces an old one, which may still be mapped into memory.
    with staged(folder / CARD) as card, staged(folder / WEIGHTS) as weights, staged(folder / CONFIG) as config:
        save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, weights)
        config.write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
        card.write_text(model_card(manifest, sum(tensor.numel() for tensor in tensors.values())), "utf-8")


def _filled(config: ModelConfig, weights: Weights, device: Device, dtype: torch.dtype | None) -> Transformer:
    device = choose_device(device)
    with torch.device("meta"):
        transformer = Transformer(config)
    return weights.fill(transformer, device, dtype or fastest_dtype(device))


def _lasting_name(source: str | Path) -> str:
    """A name for the source that works from any working directory."""
    return str(Path(source).expanduser().absolute() if is_local(source) else source)
