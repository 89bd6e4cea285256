"""The judges' two files, which lie beside a checkpoint's own or in a folder of their own."""

from pathlib import Path

import torch

from multiplayer_wan.atomic import atomically
from multiplayer_wan.checkpoint.hub import locate
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.checkpoint.writing import write_tensors
from multiplayer_wan.errors import InputError
from multiplayer_wan.measures.judges import Judges, JudgesConfig
from multiplayer_wan.settings import read_json

SETTINGS, WEIGHTS = "judges.json", "judges.safetensors"


def has_judges(source: str | Path) -> bool:
    return (locate(source, [SETTINGS]) / SETTINGS).exists()


def read_judges(source: str | Path, device: torch.device) -> Judges:
    """`source` is a folder, a Hub id or "arena-small"."""
    if not has_judges(source):
        raise InputError(
            f"{source}: has no {SETTINGS}; `mpwan train judges data=DATASET out=OUT` puts one in OUT/model"
        )
    folder = locate(source, [SETTINGS, WEIGHTS])
    judges = Judges(JudgesConfig.parse(read_json(folder / SETTINGS), folder / SETTINGS))
    weights = Weights.read(folder / WEIGHTS)
    weights.check(judges.state_dict())
    judges.load_state_dict(weights)
    return judges.to(device).eval().requires_grad_(False)


def write_judges(folder: Path, judges: Judges) -> None:
    tensors = {key: value.half() if value.is_floating_point() else value for key, value in judges.state_dict().items()}
    with atomically(folder / SETTINGS) as settings, atomically(folder / WEIGHTS) as weights:
        write_tensors(weights, tensors)
        settings.write_text(judges.config.model_dump_json(indent=2) + "\n", "utf-8")
