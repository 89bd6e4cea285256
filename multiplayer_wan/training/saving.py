"""Writes a run's state and its model. Every process takes part, because sharded weights must be gathered."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from multiplayer_wan.atomic import staged
from multiplayer_wan.checkpoint.folder import COMPANIONS, LEVEL, Manifest, Start
from multiplayer_wan.checkpoint.hub import locate
from multiplayer_wan.checkpoint.writing import write_checkpoint
from multiplayer_wan.training import run_folder
from multiplayer_wan.training.learner import Learner, whole
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.setup import Setup

INHERITED = [name for name in COMPANIONS if name.endswith((".json", ".safetensors"))]


@dataclass(frozen=True)
class Saver:
    setup: Setup
    network: Network
    learner: Learner
    start: Start | None
    lora_settings: str | None
    is_main_process: bool

    def save(self, step: int) -> None:
        if state := self._gathered(self.learner.state()):
            run_folder.write_state(self.setup.recipe, step, state)
        del state
        self.export(step)

    def export(self, step: int) -> None:
        setup, folder = self.setup, self.setup.recipe.out / run_folder.MODEL
        trained = self.learner.weights | self.learner.average
        if self.lora_settings:
            tensors = self._gathered(trained)
        else:
            tensors = self._gathered(self.network.transformer.state_dict() | trained, self.network.dtype)
        if not self.is_main_process:
            return
        start = self.start if self.lora_settings else None
        manifest = Manifest(
            model=setup.config_at(step - 1), game=setup.game, base=setup.base, start=start, trained_on=setup.trained_on
        )
        write_checkpoint(folder, manifest, tensors, self.lora_settings)
        if setup.level:
            setup.level.save(folder / LEVEL)
        if self.start and setup.keeps_game:
            _inherit(locate(self.start.source, INHERITED), folder)

    def _gathered(self, tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None) -> dict[str, Tensor]:
        """Whole, on the main process's host; empty elsewhere."""
        pairs = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.to("cpu", dtype) for name, tensor in pairs if self.is_main_process}


def _inherit(start: Path, folder: Path) -> None:
    """Its simulator, judges and bots, so that the result can be played and scored. Any put there since are kept."""
    for name in INHERITED:
        if (start / name).exists() and not (folder / name).exists():
            with staged(folder / name) as path:
                shutil.copyfile(start / name, path)
