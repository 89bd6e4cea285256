"""Writes a run's state and its model. Every process takes part, because sharded weights must be gathered."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from multiplayer_wan.checkpoint.folder import LEVEL, Manifest, Start
from multiplayer_wan.checkpoint.writing import write_checkpoint
from multiplayer_wan.training import run_folder
from multiplayer_wan.training.optimizers import Optimizers, whole
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.setup import Setup

CANDIDATE = ".candidate"


@dataclass(frozen=True)
class Saver:
    setup: Setup
    network: Network
    learner: Optimizers
    start: Start | None
    lora_settings: str | None
    is_main_process: bool

    def save_state(self, step: int) -> None:
        if state := self._gathered(self.learner.state()):
            run_folder.write_state(self.setup.recipe, step, state)

    def export(self, step: int) -> Path:
        """To a hidden folder, where the model is judged."""
        setup, folder = self.setup, self.setup.recipe.out / CANDIDATE
        trained = self.learner.weights | self.learner.average
        if self.lora_settings:
            tensors = self._gathered(trained)
        else:
            tensors = self._gathered(self.network.transformer.state_dict() | trained, self.network.dtype)
        if not self.is_main_process:
            return folder
        start = self.start if self.lora_settings else None
        manifest = Manifest(
            model=setup.config_at(max(0, step - 1)),
            game=setup.game,
            base=setup.base,
            start=start,
            trained_on=setup.trained_on,
        )
        shutil.rmtree(folder, ignore_errors=True)  # left behind only by a killed process
        write_checkpoint(folder, manifest, tensors, self.lora_settings)
        if setup.level:
            setup.level.save(folder / LEVEL)
        return folder

    def _gathered(self, tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None) -> dict[str, Tensor]:
        """Whole, on the main process's host; empty elsewhere."""
        pairs = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.to("cpu", dtype) for name, tensor in pairs if self.is_main_process}
