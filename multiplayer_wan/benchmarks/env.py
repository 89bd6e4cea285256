"""Times the state-only environment beside a real ViZDoom deathmatch."""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from multiplayer_wan.footage.record.match import Match
from multiplayer_wan.footage.record.network import isolation_command
from multiplayer_wan.footage.record.recorder import require_engine
from multiplayer_wan.footage.record.supervisor import running_match
from multiplayer_wan.play import parallel_env
from multiplayer_wan.play.engine import PATIENCE, as_controls
from multiplayer_wan.play.observations import Interface

if TYPE_CHECKING:
    from multiplayer_wan.footage.record.engines import Engines
    from multiplayer_wan.play.env import StateEnv

ENV_SECONDS, ENGINE_SECONDS = 10.0, 60.0  # of play in a round


def bench_env(
    players: int = 4, worlds: int = 512, rounds: int = 5, seed: int = 0, allow_open_port: bool = False
) -> dict[str, float]:
    """Medians of rounds that take turns on one core. A player-step is a frame of one player, under random actions."""
    require_engine("this benchmark")
    match = Match.parse({"players": players, "seconds": ENGINE_SECONDS, "seed": seed}, "")
    isolation = isolation_command(allow_open_port)
    env = parallel_env(players=players, worlds=worlds, seconds=ENV_SECONDS)
    ours, theirs, script = [], [], partial(_time_engines, env.interface)
    with _one_core():
        for number in range(rounds):
            ours.append(_time_env(env, seed + number))
            with running_match(match.replace(number=number), isolation, PATIENCE, script) as (_, results):
                theirs.append(next(results))
    speed, engine_speed, ratios = statistics.median(ours), statistics.median(theirs), np.divide(ours, theirs)
    return {
        "players": players,
        "worlds": worlds,
        "player_steps_per_second": speed,
        "vizdoom_player_steps_per_second": engine_speed,
        "times_vizdoom": speed / engine_speed,
        "times_vizdoom_lowest": float(ratios.min()),
        "times_vizdoom_highest": float(ratios.max()),
    }


def _time_env(env: "StateEnv", seed: int) -> float:
    """Whole matches through PettingZoo's `step`, with its dictionaries."""
    random, options, seconds, steps = np.random.default_rng(seed), env.interface.options, 0.0, 0
    env.reset(seed)
    while env.agents:
        actions = dict(zip(env.agents, random.integers(options, size=(len(env.agents), len(options))), strict=True))
        began = time.perf_counter()
        env.step(actions)
        seconds, steps = seconds + time.perf_counter() - began, steps + len(actions)
    return steps / seconds


def _time_engines(
    interface: Interface, match: Match, engines: "Engines", random: np.random.Generator
) -> Iterator[float | None]:
    """Runs beside the engines. Their start is not timed, and they give game variables only."""
    yield None
    shape, seconds = (match.players, len(interface.options)), 0.0
    for _ in range(match.frames):
        controls = as_controls(*interface.inputs(random.integers(interface.options, size=shape)))
        began = time.perf_counter()
        engines.step(controls)
        engines.statuses()
        seconds += time.perf_counter() - began
    yield match.players * match.frames / seconds


@contextmanager
def _one_core() -> Iterator[None]:
    """The engines inherit it. They take turns anyway, and are faster when they share a core than when they do not."""
    threads, cores = torch.get_num_threads(), os.sched_getaffinity(0) if sys.platform == "linux" else None
    torch.set_num_threads(1)
    if cores:
        os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        if cores:
            os.sched_setaffinity(0, cores)
