"""The published Multics bundle."""

from pathlib import Path

from multiplayer_wan.checkpoint.wan import backbone_sizes
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.model.config import PUBLISHED, ModelConfig
from multiplayer_wan.settings import read_yaml

MULTICS = "TencentARC/Multics"
WEIGHTS = "multics/4players/checkpoints/model.ckpt"
SETTINGS = "multics/4players/hparams.yaml"

# The settings that change the arithmetic. `local_attn_size` is left out: it records the window that training began
# with, while the weights run with 21.
_OUR_NAMES = {
    "simplex_pool_size": "code_pool",
    "simplex_gamma": "code_strength",
    "num_local_hub_tokens": "local_hubs",
    "num_global_hub_tokens": "global_hubs",
    "num_frame_per_block": "chunk",
}


def read_bundle(folder: Path) -> tuple[ModelConfig, Weights]:
    weights, theirs = Weights.read(folder / WEIGHTS), read_yaml(folder / SETTINGS)
    settings = {ours: theirs[name] for name, ours in _OUR_NAMES.items() if str(theirs.get(name)) not in ("None", "")}
    return ModelConfig.parse({**dict(PUBLISHED), **backbone_sizes(weights), **settings}, folder / SETTINGS), weights
