"""The one training loop: it steps an objective, saves, stops when asked, and continues where a run left off."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tqdm import tqdm

from multiplayer_wan.training import run_folder
from multiplayer_wan.training.objectives import Objective
from multiplayer_wan.training.optimizers import gathered
from multiplayer_wan.training.processes import stop_requests

if TYPE_CHECKING:
    from accelerate import Accelerator


@dataclass
class Outcome:
    step: int
    losses: list[float] = field(default_factory=list)  # of the steps taken by this call
    validation: dict[int, Any] = field(default_factory=dict)  # by step, on the main process
    step_seconds: float = 0.0
    loader_seconds: float = 0.0  # the part of `step_seconds` spent waiting for batches
    interrupted: bool = False


def run(
    objective: Objective,
    export: Callable[[int, bool], Any],
    batches: Callable[[range], Iterator] | None = None,
    accelerator: "Accelerator | None" = None,
) -> Outcome:
    """`export(step, is_stopping)` writes the model and returns any scores. The caller has claimed the run's folder.

    `batches` yields one for each of the steps; by default it is a random generator, for the objective to draw its own.
    """
    recipe, is_main = objective.recipe, not accelerator or accelerator.is_main_process
    outcome = Outcome(run_folder.saved_step(recipe))
    if outcome.step:
        objective.restore(run_folder.read_state(recipe))

    def offer_model() -> None:
        if (scores := export(outcome.step, outcome.interrupted)) is not None:
            outcome.validation[outcome.step] = scores

    if not (steps := range(outcome.step, min(recipe.steps, recipe.stop_after or recipe.steps))):
        offer_model()  # an earlier try may have been killed between saving the state and the model
        return outcome
    drawn = batches(steps) if batches else (np.random.default_rng((recipe.seed, step)) for step in steps)
    with (
        stop_requests() as stop,  # first, so that a run which shows its progress can be stopped
        tqdm(total=recipe.steps, initial=outcome.step, unit="step", disable=not is_main, mininterval=1) as progress,
    ):
        while outcome.step < steps.stop and not outcome.interrupted:
            started = time.perf_counter()
            batch = next(drawn)
            outcome.loader_seconds += time.perf_counter() - started
            figures, is_asked = objective.step(batch, outcome.step), stop.is_set()
            if accelerator:  # all stop together
                is_asked = bool(accelerator.reduce(torch.tensor(float(is_asked), device=accelerator.device)))
                accelerator.log(figures | {"rate": recipe.rate_factor(outcome.step)}, outcome.step + 1)
            outcome.step, outcome.interrupted = outcome.step + 1, is_asked
            outcome.losses.append(figures["loss"])
            outcome.step_seconds += time.perf_counter() - started
            if outcome.interrupted or outcome.step == steps.stop or outcome.step % recipe.save_every == 0:
                if state := gathered(objective.state(), is_main):
                    run_folder.write_state(recipe, outcome.step, state)
                del state
                offer_model()
            progress.set_postfix(loss=np.mean(outcome.losses[-20:]), refresh=False)
            progress.update()
    return outcome
