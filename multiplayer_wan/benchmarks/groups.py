"""Times one grouping decision in its worst case: a crowd in which every pair of players is relevant."""

import time

import numpy as np

from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.world.groups import GroupTracker
from multiplayer_wan.world.state import States

PERIOD = 48


def crowd(players: int, frames: int, random: np.random.Generator) -> States:
    """Players who mill about in a 5 m square and look the same way."""
    periods, shape = -(-frames // PERIOD), (players, frames)
    everyone = np.ones(shape, bool)
    return States(
        position=np.repeat(random.uniform(0, (200, 200, 0), (players, periods, 3)), PERIOD, 1)[:, :frames],
        yaw=np.repeat(random.uniform(-15, 15, (players, periods)), PERIOD, 1)[:, :frames],
        pitch=np.zeros(shape),
        eye_height=np.full(shape, 64.0),
        alive=everyone,
        present=everyone,
        logged=everyone,
    )


def bench_groups(players: int = 20, decisions: int = 100, seed: int = 0) -> dict[str, float]:
    """Milliseconds for a decision, from poses to slots."""
    states = crowd(players, (decisions + 1) * PERIOD, np.random.default_rng(seed))
    tracker = GroupTracker(OPENCS2, PERIOD, states[:PERIOD])
    milliseconds, grouped = [], []
    for start in range(PERIOD, len(states), PERIOD):
        began = time.perf_counter()
        membership = tracker.advance(states[start : start + PERIOD])
        milliseconds.append(1000 * (time.perf_counter() - began))
        grouped.append(membership[0].any(0).mean())
    return {
        "players": players,
        "ms": float(np.median(milliseconds)),
        "ms_worst": max(milliseconds),
        "share_grouped": float(np.mean(grouped)),
    }
