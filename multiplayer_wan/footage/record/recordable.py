"""What the function named by `mpwan record --env` returns, and finding that function."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from runpy import run_path
from typing import Any

from multiplayer_wan.errors import InputError
from multiplayer_wan.world.game import Game

ByAgent = Mapping[Any, Any]


@dataclass(frozen=True)
class Recordable:
    """A PettingZoo parallel environment, with what it cannot say about itself."""

    env: Any
    game: Game | Mapping[str, Any] | None = None  # keys of game.yaml; the name, rate, buttons and axes have defaults
    policy: Callable[[ByAgent, ByAgent], ByAgent] | None = None  # observations and infos to actions; None: at random
    inputs: Callable[[Any], Mapping[str, float]] | None = None  # an action to buttons and axes; None: by its space


def load_maker(source: str, options: Mapping[str, object]) -> Callable[..., Recordable]:
    """FILE.py:FUNCTION with its options filled in. Call the result with `players` and `seed`."""
    file, _, name = source.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"--env {source}: expected FILE.py:FUNCTION")
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    sys.path.append(str(Path(file).resolve().parent))  # last, so that its neighbours hide no installed package
    try:
        function = run_path(file).get(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{file}: needs '{error.name}', which is not installed") from None
    if not callable(function):
        raise InputError(f"{file}: has no function named '{name}'")
    if taken := {"players", "seed"} & set(options):
        raise InputError(f"--option {min(taken)}: use --{min(taken)}")
    try:
        inspect.signature(function).bind(players=1, seed=0, **options)
    except TypeError as error:
        raise InputError(f"{source}: is called with players, seed and each --option, but {error}") from None
    return partial(_make, source, partial(function, **options))


def _make(source: str, function: Callable[..., Any], players: int, seed: int) -> Recordable:
    made = function(players=players, seed=seed)
    recordable = made if isinstance(made, Recordable) else Recordable(made)
    if hasattr(type(recordable.env), "agent_iter"):
        raise InputError(f"{source}: the environment takes turns; wrap it in pettingzoo.utils.aec_to_parallel")
    if not all(hasattr(recordable.env, name) for name in ("possible_agents", "reset", "step", "action_space")):
        raise InputError(f"{source}: returned {type(recordable.env).__name__}, not a PettingZoo parallel environment")
    if (agents := len(recordable.env.possible_agents)) != players:
        raise InputError(f"{source}: the environment has {agents} agents, but --players is {players}")
    return recordable
