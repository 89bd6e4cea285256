"""The resumable loop of a network that is small enough for one process."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn
from tqdm import tqdm

from multiplayer_wan.errors import MpwanError
from multiplayer_wan.training import run_folder
from multiplayer_wan.training.optimizers import Optimizers
from multiplayer_wan.training.processes import stop_requests
from multiplayer_wan.training.recipe import Run


@dataclass
class Outcome:
    step: int
    validation: dict[int, dict[str, float]] = field(default_factory=dict)  # by step
    interrupted: bool = False


def run_small(
    recipe: Run,
    network: nn.Module,
    loss: Callable[[np.random.Generator], Tensor],
    export: Callable[[dict[str, Tensor]], dict[str, float]],
) -> Outcome:
    """Start the run in `recipe.out`, or continue it. `export` writes the weights and returns their held-out scores."""
    outcome, learner = Outcome(run_folder.saved_step(recipe)), Optimizers(network, recipe)
    if outcome.step:
        learner.restore(run_folder.read_state(recipe))
    last = min(recipe.steps, recipe.stop_after or recipe.steps)

    def finish() -> None:
        outcome.validation[outcome.step] = export(learner.weights | learner.average)
        progress.set_postfix(outcome.validation[outcome.step], refresh=False)

    with (
        run_folder.claimed(recipe),
        stop_requests() as stop,
        tqdm(total=recipe.steps, initial=outcome.step, unit="step", mininterval=1) as progress,
    ):
        if outcome.step >= last:
            finish()  # an earlier try may have been killed between the state and the model
        while outcome.step < last and not outcome.interrupted:
            loss(np.random.default_rng((recipe.seed, outcome.step))).backward()
            if not learner.clip_gradients().isfinite():
                raise MpwanError(f"step {outcome.step + 1}: the gradient is not finite; try a lower learning_rate")
            learner.update(outcome.step)
            outcome.step, outcome.interrupted = outcome.step + 1, stop.is_set()
            if outcome.interrupted or outcome.step == last or outcome.step % recipe.save_every == 0:
                run_folder.write_state(recipe, outcome.step, learner.state())
                finish()
            progress.update()
    return outcome
