"""Counts the rules of a grid game in its logs: what each input does, whom it hits, and where there is floor."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from multiplayer_wan.training.data.match_log import MatchLog
from multiplayer_wan.world.lattice import Lattice, find_lattice
from multiplayer_wan.world.simulator.config import Grid, Move, Shot

MOST_MOVES = 1024
LEAST_SUCCESS = 0.25  # the share of tries in which an input must move or hit; the rest may have met a wall
LEAST_HITS = 2  # one may be a coincidence
MOST_SHARING = 0.001  # of players in a cell with another, in a game where they block each other

Outcomes = Counter[tuple[int, int, int]]  # cells along x and along y, and headings turned


def count_grid(logs: Sequence[MatchLog], buttons: int) -> Grid | None:
    """None unless the game is played on one flat grid, with no looking up or down."""
    lattice = find_lattice([replace(log.worlds.as_states(), logged=log.continues.T) for log in logs])
    worlds = [log.worlds for log in logs]
    positions = np.concatenate([each.position[each.alive] for each in worlds])
    pitches = np.concatenate([each.pitch[each.alive] for each in worlds])
    if lattice is None or np.ptp(positions[:, 2]) > 0.1 * lattice.step or np.ptp(pitches) > 1:
        return None
    return Grid(
        lattice=lattice,
        moves=_moves(logs, lattice),
        floor=np.unique(lattice.cell(positions), axis=0).tolist(),
        players_block=sum(_sharing(log, lattice) for log in logs) <= MOST_SHARING * len(positions),
        shots=_shots(logs, lattice, buttons),
    )


def _moves(logs: Sequence[MatchLog], lattice: Lattice) -> tuple[Move, ...]:
    seen: dict[tuple[int, tuple[float, ...]], Outcomes] = defaultdict(Counter)
    for log in logs:
        heading = lattice.heading(log.worlds.yaw)[log.survives].tolist()
        cells, turn = np.rint(log.change("position")[..., :2] / lattice.step), lattice.heading(log.change("yaw"))
        outcomes = np.dstack([cells, turn])[log.survives].astype(int).tolist()
        for facing, inputs, (x, y, turned) in zip(heading, log.inputs[log.survives].tolist(), outcomes, strict=True):
            seen[facing, tuple(inputs)][x, y, turned] += 1
    # Rare inputs come first and so win ties: a tap on one key counts while a common one is held.
    kept = sorted(seen, key=lambda key: seen[key].total())[-MOST_MOVES:]
    idle = [(facing, (0.0,) * logs[0].inputs.shape[-1]) for facing in range(lattice.headings)]
    return tuple(_usual_move(facing, held, seen[facing, held]) for facing, held in dict.fromkeys(kept + idle))


def _usual_move(heading: int, inputs: tuple[float, ...], outcomes: Outcomes) -> Move:
    moving = [key for key, tries in outcomes.items() if any(key[:2]) and tries >= LEAST_SUCCESS * outcomes.total()]
    x, y, turn = max(moving or outcomes, key=outcomes.__getitem__, default=(0, 0, 0))
    return Move(heading=heading, inputs=inputs, cells=(x, y), turn=turn)


def _shots(logs: Sequence[MatchLog], lattice: Lattice, buttons: int) -> tuple[Shot, ...]:
    tries: Counter[tuple[int, int, int]] = Counter()
    suspects: list[list[tuple[int, int, int]]] = []  # for each hit
    for log in logs:
        worlds, hurt = log.worlds, log.dies | (log.damage > 0)
        frame, cause, button = np.nonzero(log.inputs[..., :buttons] * worlds.alive[..., None])
        apart = (worlds.position[frame] - worlds.position[frame, cause, None]) @ [1, 1j, 0] / lattice.step
        seen = (apart * np.exp(-1j * np.radians(worlds.yaw[frame, cause, None]))).round()
        keys = np.stack(np.broadcast_arrays(button[:, None], seen.real, abs(seen.imag)), -1).astype(int)
        targets = log.at_risk[frame] & (np.arange(worlds.players) != cause[:, None])
        tries.update(map(tuple, keys[targets].tolist()))
        for when, victim in np.argwhere(hurt):
            suspects.append(list(map(tuple, keys[(frame == when) & targets[:, victim], victim].tolist())))
    hits = Counter(key for each in suspects for key in each)
    # Each hit is put down to its likeliest cause alone, or what bystanders pressed would become weapons.
    blamed = Counter(max(each, key=lambda key: hits[key] ** 2 / (tries[key] + 1)) for each in suspects if each)
    return tuple(
        Shot(button=key[0], cells=key[1:], odds=hits[key] / (tries[key] - hits[key] + 0.5))
        for key in sorted(blamed)
        if blamed[key] >= max(LEAST_HITS, LEAST_SUCCESS * tries[key])
    )


def _sharing(log: MatchLog, lattice: Lattice) -> int:
    """How often a live player is in the cell of another."""
    cells, alive = lattice.cell(log.worlds.position) @ [1, 1j], log.worlds.alive
    return int((((cells[:, None] == cells[..., None]) & alive[:, None]).sum(-1) > 1)[alive].sum())
