"""LoRA results as PEFT's own two files. They are merged as they load, so generation pays nothing for them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from multiplayer_wan.checkpoint.weights import Delta, Weights
from multiplayer_wan.errors import InputError

SETTINGS, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."


def peft_name(parameter: str) -> str | None:
    """What PEFT's file calls a parameter of a module that it has wrapped; None if it is not a LoRA matrix."""
    return PREFIX + parameter.replace(".default.", ".") if ".lora_" in parameter else None


def read_deltas(folder: Path, weights: Mapping[str, Tensor]) -> dict[str, Delta]:
    """The update of each targeted weight. A tensor that is missing, left over or misshapen is an error."""
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        rank, alpha, targets = settings["r"], settings["lora_alpha"], re.compile(settings["target_modules"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / SETTINGS}: not the LoRA settings of a training run ({error})") from None
    matrices, deltas = Weights.read(folder / WEIGHTS), {}
    expected: dict[str, Tensor] = {}
    for key, weight in weights.items():
        if targets.fullmatch(module := key.removesuffix(".weight")):
            down, up = (f"{PREFIX}{module}.lora_{side}.weight" for side in "AB")
            expected |= {down: weight[:1].expand(rank, -1), up: weight[:, :1].expand(-1, rank)}
            deltas[key] = Delta(matrices[up] * (alpha / rank), matrices[down])
    matrices.check(expected)
    return deltas
