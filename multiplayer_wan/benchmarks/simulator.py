"""Times the simulator's step."""

import time

import numpy as np

from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import Simulator


def bench_simulator(
    simulator: Simulator, level: Level | None, players: int = 4, worlds: int = 1, steps: int = 200, seed: int = 0
) -> dict[str, float]:
    """The median step of a batch of worlds under random inputs."""
    game, random, seconds = simulator.game, np.random.default_rng(seed), []
    batch = simulator.new_worlds(players, range(seed, seed + worlds), level)
    for _ in range(steps):
        buttons = random.random((worlds, players, len(game.buttons))) < 0.35
        axes = random.normal(size=(worlds, players, len(game.axes))) * simulator.config.axis_scales
        began = time.perf_counter()
        batch = simulator.step_many(batch, buttons, axes, level)
        seconds.append(time.perf_counter() - began)
    step = float(np.median(seconds))
    return {"ms": 1000 * step, "player_steps_per_second": worlds * players / step}
