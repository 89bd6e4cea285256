"""The training loop, for one process or many."""

import logging
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor
from tqdm import tqdm

from multiplayer_wan.checkpoint.folder import Scores
from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.training import run_folder
from multiplayer_wan.training.data.clips import Batch
from multiplayer_wan.training.objectives.distillation import Distillation
from multiplayer_wan.training.results.dropped import dropped_parts
from multiplayer_wan.training.data.encoding import encode
from multiplayer_wan.training.results.keeping import Keeper, kept_scores
from multiplayer_wan.training.optimizers import Optimizers
from multiplayer_wan.training.data.loading import step_batches
from multiplayer_wan.training.network import Network, choose_trained, starting_transformer
from multiplayer_wan.training.objectives.flow_matching import FlowMatching, Objective
from multiplayer_wan.training.results.own_simulator import add_simulator
from multiplayer_wan.training.processes import barrier, start_processes, stop_requests
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.results.saving import Saver
from multiplayer_wan.training.setup import Setup
from multiplayer_wan.training.objectives.teacher import frozen_teacher, teacher_weights

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    step: int
    losses: list[float] = field(default_factory=list)  # of the steps taken by this call
    validation: dict[int, Scores] = field(default_factory=dict)  # by step, on the main process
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
    if recipe.stepwise and (clips := recipe.batch // accelerator.num_processes) > recipe.micro_batch:
        raise InputError(f"stepwise: a process must hold all of its clips at once; set micro_batch={clips}")
    barrier(accelerator)
    with run_folder.claimed(recipe) if accelerator.is_main_process else nullcontext():
        if accelerator.is_main_process:
            _announce(setup)
        encode(setup, accelerator)
        try:
            outcome = Trainer(setup, accelerator, step).run()
            barrier(accelerator)
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()
        if accelerator.is_main_process and not outcome.interrupted and outcome.step >= recipe.steps:
            outcome.interrupted = add_simulator(setup)
            _conclude(recipe, outcome)
        return outcome


def _announce(setup: Setup) -> None:
    if setup.recipe.legacy:
        logger.warning("%s: was begun by release 0.2.0, and continues with the settings it saved", setup.recipe.out)
    if dropped := dropped_parts(setup):
        logger.warning("%s", dropped)
    if setup.recipe.validation_clips and not setup.held_out:
        logger.warning("No episode is held out, so the scores are on footage that the model is trained on")


def _conclude(recipe: Recipe, outcome: Outcome) -> None:
    if not (kept := kept_scores(recipe.out)):
        return
    if kept.psnr <= kept.mean_image_psnr:
        logger.warning(
            "The result is no better than the mean image: it scores %.1f dB, and that scores %.1f. "
            "Check the footage with `mpwan check`, and train for longer or on more of it",
            *(kept.psnr, kept.mean_image_psnr),
        )
    elif (start := outcome.validation.get(0)) and kept.psnr < start.psnr:
        logger.warning("The result scores %.1f dB, less than the %.1f that it began with", kept.psnr, start.psnr)


class Trainer:
    def __init__(self, setup: Setup, accelerator: Accelerator, step: int) -> None:
        recipe, device = setup.recipe, accelerator.device
        self.setup, self.recipe, self.accelerator, self.outcome = setup, recipe, accelerator, Outcome(step)
        self.transformer, fresh, start = starting_transformer(setup)
        lora_settings = choose_trained(self.transformer, recipe, fresh)
        shard = recipe.shard and accelerator.num_processes > 1
        network = Network(self.transformer, recipe, device, shard)
        self.network = network if shard else accelerator.prepare_model(network, device_placement=False)
        self.objective: Objective
        if setup.teacher:
            teacher = frozen_teacher(setup.teacher, teacher_weights(setup), network)
            self.objective = Distillation(self.network, network, teacher, recipe)
        else:
            self.objective = FlowMatching(self.network, recipe, setup.config.shift, device, network.dtype)
        self.learner = Optimizers(self.transformer, recipe)
        if step:
            self.learner.restore(run_folder.read_state(recipe))
        self._saver = Saver(setup, network, self.learner, start, lora_settings, accelerator.is_main_process)
        self._keeper = Keeper(setup, network)

    def run(self) -> Outcome:
        recipe, outcome, accelerator = self.recipe, self.outcome, self.accelerator
        last = min(recipe.steps, recipe.stop_after or recipe.steps)
        accelerator.init_trackers("logs" if recipe.tracker == "tensorboard" else "multiplayer-wan")
        if outcome.step >= last:  # an earlier try may have been killed between saving the state and the model
            self._offer_model()
            return outcome
        if outcome.step == 0 and recipe.start and recipe.validation_clips:
            self._offer_model()
        batches = step_batches(self.setup, range(outcome.step, last), accelerator)
        hidden = not accelerator.is_main_process
        with (
            stop_requests() as stop,  # first, so that a run which shows its progress can be stopped
            tqdm(total=recipe.steps, initial=outcome.step, unit="step", disable=hidden, mininterval=1) as progress,
        ):
            while outcome.step < last and not outcome.interrupted:
                started = time.perf_counter()
                micro_batches = next(batches)
                outcome.loader_seconds += time.perf_counter() - started
                self._step(micro_batches, stop)
                outcome.step_seconds += time.perf_counter() - started
                if outcome.interrupted or outcome.step == last or outcome.step % recipe.save_every == 0:
                    self._saver.save_state(outcome.step)
                    self._offer_model()
                progress.set_postfix(loss=np.mean(outcome.losses[-20:]), refresh=False)
                progress.update()
        return outcome

    def _step(self, batches: list[Batch], stop: threading.Event) -> None:
        recipe, step, accelerator = self.recipe, self.outcome.step, self.accelerator
        config = self.transformer.config = self.setup.config_at(step)
        self.network.train()
        losses = [torch.zeros(len(batch.names), device=accelerator.device) for batch in batches]
        for batch, total in zip(batches, losses, strict=True):
            torch.manual_seed(batch.seeds[0])  # dropout follows the clip, not the history of the run
            with nullcontext() if batch is batches[-1] or recipe.shard else accelerator.no_sync(self.network):
                for part in self.objective.losses(batch, config, recipe.stage_at(step).page):
                    (part.sum() * accelerator.num_processes / recipe.batch).backward()
                    total += part.detach()
                    if recipe.stepwise:
                        loss, gradient_norm, stopping = self._update(batches, losses, stop)
        if not recipe.stepwise:
            loss, gradient_norm, stopping = self._update(batches, losses, stop)
        self.outcome.step, self.outcome.interrupted = step + 1, stopping > 0
        self.outcome.losses.append(loss)
        accelerator.log({"loss": loss, "gradient_norm": gradient_norm, "rate": recipe.rate_factor(step)}, step + 1)

    def _update(self, batches: list[Batch], losses: list[Tensor], stop: threading.Event) -> list[float]:
        """Returns the means over all processes of the step's loss so far, the gradient's norm and the wish to stop."""
        clip_losses, norm = torch.cat(losses), self.learner.clip_gradients()
        mine = torch.stack([clip_losses.mean(), norm, norm.new_tensor(stop.is_set())])
        means = self.accelerator.reduce(mine, "mean").tolist()
        if not np.isfinite(means).all():
            self._refuse(zip((name for batch in batches for name in batch.names), clip_losses.tolist(), strict=True))
        self.learner.update(self.outcome.step)
        return means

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

    def _offer_model(self) -> None:
        outcome, step = self.outcome, self.outcome.step
        candidate = self._saver.export(step)
        if self.accelerator.is_main_process and (scores := self._keeper.consider(candidate, step, outcome.interrupted)):
            outcome.validation[step] = scores
            tqdm.write(f"Rollout at step {step}: {scores}")
            sys.stdout.flush()
            logged = scores.model_dump(
                include={"psnr", "mean_image_psnr", "others_drawn", "agreement"}, exclude_none=True
            )
            self.accelerator.log(logged, step)
