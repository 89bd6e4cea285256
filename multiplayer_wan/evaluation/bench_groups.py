"""Times one grouping decision in its worst case: a crowd in which every pair of players is relevant."""

import time

import numpy as np

from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.world.groups import GroupTracker
from multiplayer_wan.world.state import States

PERIOD = 48


def bench_groups(players: int = 20, decisions: int = 100, seed: int = 0) -> dict[str, float]:
    """Milliseconds for a decision, from poses to slots. Players mill about in a 5 m square and look the same way."""
    random = np.random.default_rng(seed)
    shape = (players, (decisions + 1) * PERIOD)
    everyone = np.ones(shape, bool)
    crowd = States(
        position=np.repeat(random.uniform(0, (200, 200, 0), (players, decisions + 1, 3)), PERIOD, 1),
        yaw=np.repeat(random.uniform(-15, 15, (players, decisions + 1)), PERIOD, 1),
        pitch=np.zeros(shape),
        eye_height=np.full(shape, 64.0),
        alive=everyone,
        present=everyone,
        logged=everyone,
    )
    tracker = GroupTracker(OPENCS2, PERIOD, crowd[:PERIOD])
    milliseconds, grouped = [], []
    for start in range(PERIOD, len(crowd), PERIOD):
        began = time.perf_counter()
        membership = tracker.advance(crowd[start : start + PERIOD])
        milliseconds.append(1000 * (time.perf_counter() - began))
        grouped.append(membership[0].any(0).mean())
    return {
        "players": players,
        "ms": float(np.median(milliseconds)),
        "ms_worst": max(milliseconds),
        "share_grouped": float(np.mean(grouped)),
    }
