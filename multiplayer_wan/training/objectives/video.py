"""What the objectives of a video model share: micro-batches of clips, on one process or many."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn

from multiplayer_wan.errors import MpwanError
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.training.data.clips import Batch
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.objectives import Objective
from multiplayer_wan.training.optimizers import Optimizers
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.run_folder import saved_step


class VideoObjective(Objective):
    """A subclass gives `losses`, and calls `self.forward` as it would `Network.forward`."""

    network: Network
    recipe: Recipe

    def __init__(self, network: Network, recipe: Recipe, accelerator: Accelerator | None = None) -> None:
        super().__init__(network, recipe)
        self._accelerator, self._config = accelerator, network.transformer.config
        self._is_stepwise = recipe.stepwise
        self.forward: nn.Module = network
        if accelerator and not recipe.shard:
            self.forward = accelerator.prepare_model(network, device_placement=False)

    @cached_property
    def optimizers(self) -> dict[str, Optimizers]:
        return {"": Optimizers(self.network.transformer, self.recipe)}

    def losses(self, batch: Batch, config: ModelConfig, page: int | None) -> Iterator[Tensor]:
        """Parts [B] that add up to each clip's loss. Each part's backward pass runs before the next is asked for."""
        raise NotImplementedError

    def step(self, batch: list[Batch], number: int) -> dict[str, float]:
        recipe, accelerator = self.recipe, self._accelerator
        config = self.network.transformer.config = recipe.config_at(number, self._config)
        self.forward.train()
        totals = [torch.zeros(len(clips.names), device=self.network.device) for clips in batch]
        for clips, total in zip(batch, totals, strict=True):
            torch.manual_seed(clips.seeds[0])  # dropout follows the clip, not the course of the run
            syncs = clips is batch[-1] or recipe.shard
            with accelerator.no_sync(self.forward) if accelerator and not syncs else nullcontext():
                for part in self.losses(clips, config, recipe.stage_at(number).page):
                    (part.sum() * (accelerator.num_processes if accelerator else 1) / recipe.batch).backward()
                    total += part.detach()
                    if self._is_stepwise:
                        figures = self._update(batch, torch.cat(totals), number)
        return figures if self._is_stepwise else self._update(batch, torch.cat(totals), number)

    def _update(self, batch: list[Batch], clip_losses: Tensor, number: int) -> dict[str, float]:
        mine = torch.stack([clip_losses.mean(), self.optimizers[""].clip_gradients()])
        loss, norm = (self._accelerator.reduce(mine, "mean") if self._accelerator else mine).tolist()
        if np.isfinite([loss, norm]).all():
            self.optimizers[""].update(number)
            return {"loss": loss, "gradient_norm": norm}
        names = (name for clips in batch for name in clips.names)
        everyone = gather_object(list(zip(names, clip_losses.tolist(), strict=True)))
        faulty = [name for name, loss in everyone if not np.isfinite(loss)]
        what = "loss is not finite on" if faulty else "gradient is not finite on one of"
        kept = saved_step(self.recipe)
        raise MpwanError(
            f"step {number + 1}: the {what} {'; '.join(faulty or [name for name, _ in everyone])}. "
            + (f"The checkpoint of step {kept} is kept" if kept else "Nothing had been saved")
        )
