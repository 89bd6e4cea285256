"""The training loop, for one process or many."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from multiplayer_wan.checkpoint.checkpoint import Checkpoint
from multiplayer_wan.checkpoint.folder import LEVEL, Manifest
from multiplayer_wan.checkpoint.writing import write_checkpoint
from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.training import run_folder
from multiplayer_wan.training.clips import Batch, Clips
from multiplayer_wan.training.encoding import encode
from multiplayer_wan.training.learner import Learner, whole
from multiplayer_wan.training.network import Network, choose_trained, starting_transformer
from multiplayer_wan.training.objective import FlowMatching, Objective
from multiplayer_wan.training.processes import meet, start_processes, stop_requests
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.samples import write_sample
from multiplayer_wan.training.setup import Setup

LOADER_TIMEOUT = 600  # seconds; a worker that takes longer has hung


@dataclass
class Outcome:
    step: int
    losses: list[float] = field(default_factory=list)  # of the steps taken by this call
    validation: dict[int, float] = field(default_factory=dict)  # by step
    step_seconds: float = 0.0
    loader_seconds: float = 0.0  # the part of `step_seconds` spent waiting for clips
    interrupted: bool = False


def train(recipe: Recipe) -> Outcome:
    """Start the run in `recipe.out`, or continue it."""
    step = run_folder.saved_step(recipe)
    setup = Setup.check(recipe)
    accelerator = start_processes(recipe)
    if recipe.batch % accelerator.num_processes:
        raise InputError(
            f"batch: {recipe.batch} clips cannot be shared evenly by {accelerator.num_processes} processes"
        )
    meet(accelerator)
    with run_folder.claimed(recipe) if accelerator.is_main_process else nullcontext():
        encode(setup, accelerator)
        try:
            outcome = Trainer(setup, accelerator, step).run()
            meet(accelerator)
            return outcome
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()


class Trainer:
    def __init__(self, setup: Setup, accelerator: Accelerator, step: int) -> None:
        recipe, device = setup.recipe, accelerator.device
        self.setup, self.recipe, self.accelerator, self.outcome = setup, recipe, accelerator, Outcome(step)
        self.transformer, fresh, self._start = starting_transformer(setup)
        self._lora_settings = choose_trained(self.transformer, recipe, fresh)
        shard = recipe.shard and accelerator.num_processes > 1
        network = Network(self.transformer, recipe, device, shard)
        self._dtype = network.dtype
        self.network = network if shard else accelerator.prepare_model(network, device_placement=False)
        self.objective: Objective = FlowMatching(self.network, recipe, setup.config.shift, device, network.dtype)
        self.learner = Learner(self.transformer, recipe)
        if step:
            self.learner.restore(run_folder.read_state(recipe))
        self._held_out = Clips(setup, held_out=True) if setup.held_out else None

    def run(self) -> Outcome:
        recipe, outcome, accelerator = self.recipe, self.outcome, self.accelerator
        last = min(recipe.steps, recipe.stop_after or recipe.steps)
        accelerator.init_trackers("logs" if recipe.tracker == "tensorboard" else "multiplayer-wan")
        if outcome.step >= last:  # an earlier try may have been killed between saving the state and the model
            self._export()
            return outcome
        if outcome.step == 0:
            self._validate()
        batches = self._batches(range(outcome.step, last))
        hidden = not accelerator.is_main_process
        progress = tqdm(total=recipe.steps, initial=outcome.step, unit="step", disable=hidden, mininterval=1)
        with stop_requests() as stop, progress:
            while outcome.step < last and not outcome.interrupted:
                started = time.perf_counter()
                step_batches = next(batches)
                outcome.loader_seconds += time.perf_counter() - started
                self._step(step_batches, stop)
                outcome.step_seconds += time.perf_counter() - started
                if outcome.interrupted or outcome.step == last or outcome.step % recipe.save_every == 0:
                    self._save()
                    if not outcome.interrupted:
                        self._validate()
                        self._sample()
                held_out = {"held_out": outcome.validation[max(outcome.validation)]} if outcome.validation else {}
                progress.set_postfix(loss=np.mean(outcome.losses[-20:]), **held_out, refresh=False)
                progress.update()
        return outcome

    def _shares(self, first: int, count: int) -> list[list[int]]:
        """This process's micro-batches of the clips numbered from `first`."""
        mine = np.arange(first, first + count).reshape(self.accelerator.num_processes, -1)[
            self.accelerator.process_index
        ]
        return [part.tolist() for part in np.array_split(mine, -(-len(mine) // self.recipe.micro_batch))]

    def _batches(self, steps: range) -> Iterator[list[Batch]]:
        recipe = self.recipe
        workers = 4 * (self.accelerator.device.type == "cuda") if recipe.workers is None else recipe.workers
        keys = (
            (numbers, recipe.stage_at(step).frames)
            for step in steps
            for numbers in self._shares(step * recipe.batch, recipe.batch)
        )
        # Workers leave the process group, so that Ctrl-C reaches only the loop, which saves before it stops them.
        options: dict[str, Any] = {
            "timeout": LOADER_TIMEOUT,
            "worker_init_fn": lambda _: os.setpgrp(),
            "multiprocessing_context": "fork",
        }
        clips: Any = Clips(self.setup, held_out=False)
        loader = iter(DataLoader(clips, None, sampler=keys, num_workers=workers, **(options if workers else {})))
        parts = len(self._shares(0, recipe.batch))
        for _ in steps:
            yield [next(loader) for _ in range(parts)]

    def _step(self, batches: list[Batch], stop: threading.Event) -> None:
        recipe, step, accelerator = self.recipe, self.outcome.step, self.accelerator
        config = self.transformer.config = self.setup.config_at(step)
        self.network.train()
        losses = []
        for batch in batches:
            torch.manual_seed(batch.seeds[0])  # dropout follows the clip, not the history of the run
            total = torch.zeros(len(batch.names), device=accelerator.device)
            with nullcontext() if batch is batches[-1] or recipe.shard else accelerator.no_sync(self.network):
                for loss in self.objective.losses(batch, config, recipe.stage_at(step).page):
                    (loss.sum() * accelerator.num_processes / recipe.batch).backward()
                    total += loss.detach()
            losses.append(total)
        clip_losses, norm = torch.cat(losses), self.learner.clip_gradients()
        mine = torch.stack([clip_losses.mean(), norm, norm.new_tensor(stop.is_set())])
        loss, gradient_norm, stopping = accelerator.reduce(mine, "mean").tolist()
        if not np.isfinite([loss, gradient_norm]).all():
            self._refuse(zip((name for batch in batches for name in batch.names), clip_losses.tolist(), strict=True))
        self.learner.update(step)
        self.outcome.step, self.outcome.interrupted = step + 1, stopping > 0
        self.outcome.losses.append(loss)
        accelerator.log({"loss": loss, "gradient_norm": gradient_norm, "rate": recipe.rate_factor(step)}, step + 1)

    def _refuse(self, clips: Iterable[tuple[str, float]]) -> None:
        everyone = gather_object(list(clips))
        faulty = [name for name, loss in everyone if not np.isfinite(loss)]
        what = f"the loss is not finite on {'; '.join(faulty)}" if faulty else "the gradient is not finite"
        among = "" if faulty else f" on one of {'; '.join(name for name, _ in everyone)}"
        kept = run_folder.saved_step(self.recipe)
        raise MpwanError(
            f"step {self.outcome.step + 1}: {what}{among}. "
            + (f"The checkpoint of step {kept} is kept" if kept else "Nothing had been saved")
        )

    @torch.no_grad()
    def _validate(self) -> None:
        recipe, step, processes = self.recipe, self.outcome.step, self.accelerator.num_processes
        if not (self._held_out and recipe.validation_clips):
            return
        stage = recipe.stage_at(max(0, step - 1))
        config = self.transformer.config = self.setup.config_at(max(0, step - 1))
        count = -(-recipe.validation_clips // processes) * processes
        self.network.eval()
        batches = (self._held_out[numbers, stage.frames] for numbers in self._shares(0, count))
        parts = [loss.sum() for batch in batches for loss in self.objective.losses(batch, config, stage.page)]
        self.outcome.validation[step] = float(self.accelerator.reduce(torch.stack(parts).sum(), "sum")) / count
        self.accelerator.log({"held_out_loss": self.outcome.validation[step]}, step)

    def _gathered(self, tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None) -> dict[str, Tensor]:
        """Whole, on the main process's host; empty elsewhere."""
        pairs = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.to("cpu", dtype) for name, tensor in pairs if self.accelerator.is_main_process}

    def _save(self) -> None:
        if state := self._gathered(self.learner.state()):
            run_folder.write_state(self.recipe, self.outcome.step, state)
        del state
        self._export()

    def _export(self) -> None:
        is_lora, trained = self._lora_settings is not None, self.learner.weights | self.learner.average
        tensors = (
            self._gathered(trained) if is_lora else self._gathered(self.transformer.state_dict() | trained, self._dtype)
        )
        if self.accelerator.is_main_process:
            setup = self.setup
            config = setup.config_at(self.outcome.step - 1)
            manifest = Manifest(model=config, game=setup.game, base=setup.base, start=self._start if is_lora else None)
            write_checkpoint(self.recipe.out / run_folder.MODEL, manifest, tensors, self._lora_settings)
            if setup.level:
                setup.level.save(self.recipe.out / run_folder.MODEL / LEVEL)

    def _sample(self) -> None:
        """From the saved model, so that the video shows what a user would get."""
        recipe, config, step = self.recipe, self.transformer.config, self.outcome.step
        frames = min(recipe.sample_frames, self.setup.index.encoding.frames) // config.chunk * config.chunk
        if not (frames and self.accelerator.is_main_process):
            return
        clip = (self._held_out or Clips(self.setup, held_out=False))[[0], frames]
        with self._frozen_weights_parked():
            options = {"device": self.accelerator.device, "dtype": self._dtype, "window": min(config.window, frames)}
            model = Checkpoint.from_pretrained(recipe.out / run_folder.MODEL, **options)
            write_sample(model, clip, recipe.out / run_folder.SAMPLES / f"step-{step:06d}.mp4")
            del model

    @contextmanager
    def _frozen_weights_parked(self) -> Iterator[None]:
        """With `offload`, the card has no room for two copies of the model."""
        weights = self.transformer.parameters() if self.recipe.offload and not self.recipe.shard else ()
        frozen = [weight for weight in weights if not weight.requires_grad]
        for weight in frozen:
            weight.data = weight.data.cpu()
        yield
        for weight in frozen:
            weight.data = weight.data.to(self.accelerator.device)
