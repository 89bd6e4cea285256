"""Trains a simulator on a dataset's logs. It is small, so it runs in one process on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from tqdm import tqdm

from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.layout import episode_name
from multiplayer_wan.training import run_folder
from multiplayer_wan.training.learner import Learner
from multiplayer_wan.training.match_log import MatchLog, level_of
from multiplayer_wan.training.processes import stop_requests
from multiplayer_wan.training.recipe import Run
from multiplayer_wan.training.setup import _held_out
from multiplayer_wan.training.simulator_counts import count
from multiplayer_wan.training.simulator_losses import combat_loss, movement_loss
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import Simulator
from multiplayer_wan.world.simulator.config import Sizes

VALIDATION_BATCHES = 24


class SimulatorRecipe(Run):
    kind: Literal["simulator"] = "simulator"
    model: Sizes = Sizes()
    batch: PositiveInt = 256  # players in a step
    unroll: PositiveInt = 4  # frames that movement is followed for
    level_dropout: float = Field(default=0.15, ge=0, le=1)  # the share of steps without the mesh; 1: never use it


@dataclass(frozen=True)
class Logs:
    game: Game
    level: Level | None
    training: Sequence[MatchLog]
    held_out: Sequence[MatchLog] = ()

    @classmethod
    def read(cls, recipe: SimulatorRecipe) -> Self:
        episodes = {episode_name(folder): Episode.open(folder) for folder in find_episodes(recipe.data)}
        first = next(iter(episodes.values()))
        for episode in episodes.values():
            if episode.game != first.game:
                raise InputError(f"{episode.folder}: is of another game than {first.folder}")
        held_out = _held_out(cast(Any, recipe), list(episodes))
        training = [MatchLog.read(episode) for name, episode in episodes.items() if name not in held_out]
        if not any(log.survives.any() for log in training):
            raise InputError(f"{recipe.data}: nobody is alive for two frames in a row, so there is nothing to learn")
        level = level_of(first) if recipe.level_dropout < 1 else None
        return cls(first.game, level, training, [MatchLog.read(episodes[name]) for name in held_out])


@dataclass
class Outcome:
    step: int
    validation: dict[int, dict[str, float]] = field(default_factory=dict)  # by step
    interrupted: bool = False


def describe(recipe: SimulatorRecipe) -> str:
    logs = Logs.read(recipe)
    minutes = sum(log.survives.sum() for log in logs.training) / logs.game.fps / 60
    return (
        f"{len(logs.training)} episodes to train on and {len(logs.held_out)} held out: {minutes:.1f} minutes of life, "
        f"{sum(log.dies.sum() for log in logs.training)} deaths, {'with' if logs.level else 'without'} a level mesh"
    )


def train_simulator(recipe: SimulatorRecipe, logs: Logs | None = None) -> Outcome:
    """Start the run in `recipe.out`, or continue it. `logs` stands in for `recipe.data`."""
    run: Any = recipe
    outcome = Outcome(run_folder.saved_step(run))
    logs = logs or Logs.read(recipe)
    torch.manual_seed(recipe.seed)
    simulator = Simulator(count(logs.training, logs.game, recipe.model, logs.level is not None)).train()
    learner = Learner(cast(Any, simulator), run)
    if outcome.step:
        learner.restore(run_folder.read_state(run))
    training, held_out = MatchLog.joined(logs.training), MatchLog.joined(logs.held_out)
    last = min(recipe.steps, recipe.stop_after or recipe.steps)
    progress = tqdm(total=recipe.steps, initial=outcome.step, unit="step", mininterval=1)
    with run_folder.claimed(run), stop_requests() as stop, progress:
        while outcome.step < last and not outcome.interrupted:
            random = np.random.default_rng((recipe.seed, outcome.step))
            level = None if random.random() < recipe.level_dropout else logs.level
            torch.stack(list(_losses(simulator, recipe, training, level, random).values())).sum().backward()
            if not learner.clip_gradients().isfinite():
                raise MpwanError(f"step {outcome.step + 1}: the gradient is not finite; try a lower learning_rate")
            learner.update(outcome.step)
            outcome.step, outcome.interrupted = outcome.step + 1, stop.is_set()
            if outcome.interrupted or outcome.step == last or outcome.step % recipe.save_every == 0:
                run_folder.write_state(run, outcome.step, learner.state())
                _export(simulator, learner, recipe)
                if held_out:
                    outcome.validation[outcome.step] = _validate(simulator, recipe, held_out, logs.level)
                    progress.set_postfix(outcome.validation[outcome.step], refresh=False)
            progress.update()
        _export(simulator, learner, recipe)  # an earlier try may have been killed between the state and the model
    return outcome


def _losses(
    simulator: Simulator,
    recipe: SimulatorRecipe,
    logs: list[MatchLog],
    level: Level | None,
    random: np.random.Generator,
) -> dict[str, Tensor]:
    sizes = np.array([log.continues.size for log in logs])
    log = logs[random.choice(len(logs), p=sizes / sizes.sum())]
    worlds = max(1, recipe.batch // log.worlds.players)
    return {
        "movement": movement_loss(simulator, log, random.integers(len(log), size=worlds), level, recipe.unroll),
        "combat": combat_loss(simulator, log, random.integers(len(log), size=worlds * recipe.unroll), level),
    }


@torch.no_grad()
def _validate(
    simulator: Simulator, recipe: SimulatorRecipe, logs: list[MatchLog], level: Level | None
) -> dict[str, float]:
    random = np.random.default_rng(0)
    batches = [_losses(simulator, recipe, logs, level, random) for _ in range(VALIDATION_BATCHES)]
    return {name: float(np.mean([batch[name] for batch in batches])) for name in batches[0]}


def _export(simulator: Simulator, learner: Learner, recipe: SimulatorRecipe) -> None:
    result = Simulator(simulator.config)
    result.load_state_dict(learner.weights | learner.average)
    result.save(recipe.out / run_folder.MODEL)
