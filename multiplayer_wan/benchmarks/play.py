"""Live play: actions in and every view's pixels out. A GPU draws one step while the host simulates the next."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from multiplayer_wan.benchmarks import timing
from multiplayer_wan.benchmarks.timing import device_name, peak_gib
from multiplayer_wan.generation.overlap import in_turn
from multiplayer_wan.generation.session import Views
from multiplayer_wan.generation.world_model import WorldModel
from multiplayer_wan.world.state import Actions

HELD_SHARE, TURN_DEGREES = 0.3, 3.0


def bench_play(model: WorldModel, players: int, seconds: float, seed: int = 0, **options: Any) -> dict[str, Any]:
    """So many seconds of the game are timed, once the window is full and whatever is compiled has been."""
    config, game, device = model.config, model.game, model.transformer.device
    random, started = np.random.default_rng(seed), time.perf_counter()
    world = model.world(players, seed=seed, **options)

    def submit() -> Callable[[], Views]:
        rows = (players, world.rows_needed)
        buttons = (random.random((*rows, len(game.buttons))) < HELD_SHARE).astype(np.float32)
        return world.submit(
            Actions(buttons, TURN_DEGREES * random.standard_normal((*rows, len(game.axes)), np.float32))
        )

    submit()()
    first_frame, frames = time.perf_counter() - started, config.chunk * config.time_stride
    filling, timed = config.window // config.chunk + 1, max(1, round(seconds * game.fps / frames))
    arrivals = [time.perf_counter() for _ in in_turn((submit() for _ in range(filling + timed + 1)), device)]
    times = np.diff(arrivals[filling - 1 : -1])
    fps = frames / float(times.mean())
    alone = [timing.seconds(lambda: submit()(), device) for _ in range(3)]
    return {
        "device": device_name(device),
        "players": players,
        "fps": fps,
        "realtime": fps / game.fps,
        "view_frames_per_second": players * fps,
        "frames_in_a_step": frames,
        "step_ms": 1000 * frames / fps,
        "step_ms_95th_percentile": 1000 * float(np.percentile(times, 95)),
        "lone_step_ms": 1000 * float(np.median(alone)),
        "first_frame_seconds": first_frame,
        "peak_gib": peak_gib(device),
    }
