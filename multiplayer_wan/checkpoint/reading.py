"""Opens any checkpoint: our own, a LoRA result on top of its start, the published bundle, or plain Wan."""

import logging
from pathlib import Path

from multiplayer_wan.checkpoint import lora, multics
from multiplayer_wan.checkpoint.adapt import NO_GAME, PLAIN_WAN, Model, adapt, shapes
from multiplayer_wan.checkpoint.folder import COMPANIONS, CONFIG, WEIGHTS, Manifest, fingerprint
from multiplayer_wan.checkpoint.hub import lasting_name, locate
from multiplayer_wan.checkpoint.wan import BACKBONE, WAN, backbone_sizes, read_backbone
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.footage.sources import is_local
from multiplayer_wan.model.config import PUBLISHED, ModelConfig

FILES = [CONFIG, WEIGHTS, *COMPANIONS, lora.SETTINGS, lora.WEIGHTS, multics.SETTINGS, multics.WEIGHTS]

_KNOWN = {multics.MULTICS: (PUBLISHED, OPENCS2), WAN: (ModelConfig.parse(PLAIN_WAN, WAN), NO_GAME)}

logger = logging.getLogger(__name__)


def read_model(source: str | Path, *, plain_wan: bool = False) -> Model:
    """Every tensor is checked against the configuration. `plain_wan` admits a backbone without adapters."""
    folder = locate(source, [*FILES, BACKBONE] if plain_wan else FILES)
    if manifest := Manifest.read(folder):
        weights = _with_lora(manifest, folder) if manifest.start else Weights.read(folder / WEIGHTS)
        model = Model(
            manifest.model, manifest.game, weights, manifest.base, folder, manifest.trained_on, manifest.scores
        )
    elif (folder / multics.WEIGHTS).exists():
        config, weights = multics.read_bundle(folder)
        model = Model(config, OPENCS2, weights, lasting_name(source), folder)
    elif plain_wan and any(folder.glob(BACKBONE)):
        weights = read_backbone(folder)
        config = ModelConfig.parse(backbone_sizes(weights) | PLAIN_WAN, source)
        no_hubs = weights["patch_embedding.bias"].new_zeros(0, config.dim)
        weights.update(local_hub_embed=no_hubs, global_hub_embed=no_hubs)
        model = Model(config, NO_GAME, weights, lasting_name(source), folder)
    else:
        raise InputError(
            f"{source}: not a world model: it has neither our {CONFIG} nor {multics.WEIGHTS}. "
            "A training run keeps its result in model/; plain Wan weights need fine-tuning first"
        )
    model.weights.check(shapes(model.config))
    return model


def is_published(source: str | Path) -> bool:
    """Whether it is the Hub's own Multics or Wan, whose contents are known without asking."""
    return not is_local(source) and source in _KNOWN


def read_description(source: str | Path) -> Manifest:
    """What `read_model` would give, but for the weights. Only an unknown copy of Multics or Wan is downloaded."""
    if is_published(source):
        config, game = _KNOWN[str(source)]
        return Manifest(model=config, game=game, base=str(source))
    if manifest := Manifest.read(locate(source, [CONFIG, multics.SETTINGS])):
        return manifest
    model = read_model(source, plain_wan=True)
    return Manifest(model=model.config, game=model.game, base=model.base)


def _with_lora(manifest: Manifest, folder: Path) -> Weights:
    assert manifest.start
    try:
        start = read_model(manifest.start.source, plain_wan=True)
    except InputError as error:
        raise InputError(f"{folder / CONFIG} is a LoRA whose start cannot be loaded: {error}") from None
    if fingerprint(start.weights) != manifest.start.fingerprint:
        raise InputError(f"{folder / CONFIG}: {manifest.start.source} no longer holds the weights this LoRA began from")
    weights, fresh = adapt(start, manifest.model, manifest.game)
    trained = Weights.read(folder / WEIGHTS)
    trained.check({key: tensor for key, tensor in weights.items() if key in trained or key in fresh})
    weights.update(trained)
    weights.deltas = lora.read_deltas(folder, weights)
    logger.info("%s: matched %d LoRA tensors and %d trained ones", folder, 2 * len(weights.deltas), len(trained))
    return weights
