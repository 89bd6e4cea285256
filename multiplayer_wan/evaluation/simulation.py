"""How closely a simulator follows real matches. W is windows or worlds, P is players and n is frames."""

from collections.abc import Sequence

import numpy as np
import torch

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.training.data.match_log import MatchLog
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import Simulator, senses
from multiplayer_wan.world.simulator.parts import Bodies
from multiplayer_wan.world.world_state import WorldState

HORIZON = 2.0  # seconds
WINDOW_EVERY = 0.25  # seconds
PLAYERS_AT_ONCE = 2048
FOLDS = 10
RIDGE = 1.0  # windows' worth of pull towards zero, without which the baseline runs wild on little data


def simulator_errors(
    simulator: Simulator, episodes: Sequence[Episode], seed: int = 0, level: Level | None = None
) -> dict[str, float]:
    """Distances are in the first episode's units. A measure is left out if the episodes hold nothing to take it on.

    `level`, in the simulator's units, is for episodes that bring none.
    """
    game, logs = simulator.game, []
    for episode in episodes:
        if (episode.game.buttons, episode.game.axes, episode.game.fps) != (game.buttons, game.axes, game.fps):
            raise InputError(f"{episode.folder}: its buttons, axes or rate are not those of the simulator's game")
        scale = episode.game.metres_per_unit / game.metres_per_unit
        logs.append((MatchLog.read(episode, scale, game), episode.level.scaled(scale) if episode.level else level))
    back = game.metres_per_unit / episodes[0].game.metres_per_unit
    return {
        name: value * back if "_error" in name else value for name, value in log_errors(simulator, logs, seed).items()
    }


def log_errors(simulator: Simulator, logs: Sequence[tuple[MatchLog, Level | None]], seed: int = 0) -> dict[str, float]:
    random = np.random.default_rng(seed)
    clocks = np.cumsum([0, *(len(log) for log, _ in logs)])
    windows = [part for at, log in enumerate(logs) for part in _windows(simulator, *log, random, clocks[at])]
    events = [part for log, level in logs for part in _events(simulator, log, level)]
    errors: dict[str, float] = {}
    for parts, measure in ((windows, _position_errors), (events, _event_scores)):
        pooled = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        if pooled and len(pooled[0]):
            errors |= {name: float(value) for name, value in measure(*pooled).items()}
    return errors


def random_play(simulator: Simulator, level: Level, players: int, seconds: float, seed: int = 0) -> dict[str, float]:
    """Players hold random inputs for half a second on average. Counts those who ever leave the level's open space."""
    game, config, random = simulator.game, simulator.config, np.random.default_rng(seed)
    worlds = simulator.new_world(players, seed, level)[None]
    buttons, axes = np.zeros((1, players, len(game.buttons))), np.zeros((1, players, len(game.axes)))
    left, deaths, travelled = np.zeros((1, players), bool), 0, 0.0
    for _ in range(round(seconds * game.fps)):
        changing = random.random((1, players, 1)) < 2 / game.fps
        buttons = np.where(changing, random.random(buttons.shape) < 0.35, buttons)
        axes = np.where(changing, random.normal(size=axes.shape) * config.axis_scales / 2, axes)
        before, worlds = worlds, simulator.step_many(worlds, buttons, axes, level)
        left |= ~senses.is_inside(level, config.body, worlds.position)
        deaths += (before.alive & ~worlds.alive).sum()
        travelled += np.linalg.norm(worlds.velocity, axis=-1).mean()
    return {"players_outside": float(left.sum()), "deaths": float(deaths), "distance_per_player": float(travelled)}


def _batches(frames: np.ndarray, log: MatchLog) -> list[np.ndarray]:
    size = PLAYERS_AT_ONCE // log.worlds.players
    return [frames[first : first + size] for first in range(0, len(frames), size)]


def _windows(
    simulator: Simulator, log: MatchLog, level: Level | None, random: np.random.Generator, clock: int
) -> list[tuple[np.ndarray, ...]]:
    """For each player who really lives through a window, the arguments of `_position_errors`.

    `clock` is the log's first frame, with all logs laid end to end.
    """
    fps, buttons, parts = simulator.game.fps, len(simulator.game.buttons), []
    length = max(1, round(HORIZON * fps))
    for starts in _batches(np.arange(1, len(log) - length, max(1, round(WINDOW_EVERY * fps))), log):
        rows = starts + np.arange(length)[:, None]
        worlds = first = log.worlds[starts].replace(seed=random.integers(2**62, size=len(starts)))
        for inputs in log.inputs[rows]:
            worlds = simulator.step_many(worlds, inputs[..., :buttons], inputs[..., buttons:], level)
        real, simulated = log.worlds.position[starts + length] - first.position, worlds.position - first.position
        spared = worlds.age == first.age + length
        terms = _baseline_terms(first, log.inputs[rows], log.worlds.yaw[rows + 1])
        spans = np.broadcast_to(clock + starts[:, None, None] + [0, length], (*spared.shape, 2))
        parts.append(tuple(array[log.survives[rows].all(0)] for array in (real, simulated, spared, terms, spans)))
    return parts


def _baseline_terms(first: WorldState, inputs: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """complex [W, P, terms]: the velocity, and each input along the real heading, under cubics in time."""
    cubics = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(inputs)), 3)
    pushes = np.einsum("nwpi,nk->wpik", inputs * np.exp(1j * np.radians(yaw))[..., None], cubics)
    return np.concatenate([first.velocity @ [[1], [1j], [0]], pushes.reshape(*first.alive.shape, -1)], -1)


def baseline_errors(terms: np.ndarray, moves: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """[W]: each stretch of time is predicted by a fit to the windows that share no step with it.

    `spans` [W, 2] holds each window's first and last frame.
    """
    errors = np.empty(len(moves))
    for starts in filter(len, np.array_split(np.unique(spans[:, 0]), FOLDS)):
        held_out = np.isin(spans[:, 0], starts)
        apart = (spans[:, 1] <= starts[0]) | (spans[:, 0] >= spans[held_out, 1].max())
        guess = terms[held_out] @ _least_distance(terms[apart], moves[apart]) if apart.any() else 0
        errors[held_out] = abs(guess - moves[held_out])
    return errors


def _least_distance(terms: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The coefficients with the least mean distance, by reweighted least squares."""
    weights = np.ones(len(moves))
    for _ in range(20):
        weighted = terms.conj().T * weights
        products = weighted @ terms
        ridge = np.diag(RIDGE * products.diagonal().real / len(moves) + 1e-12)
        coefficients = np.linalg.solve(products + ridge, weighted @ moves)
        errors = abs(terms @ coefficients - moves)
        weights = 1 / (errors + 1e-3 * errors.mean() + 1e-9)
    return coefficients


def _position_errors(
    real: np.ndarray, simulated: np.ndarray, spared: np.ndarray, terms: np.ndarray, spans: np.ndarray
) -> dict[str, np.floating]:
    """From moves [W, 3], and whether the player lived in the simulation too."""
    target = real @ [1, 1j, 0]
    baseline = baseline_errors(terms, target, spans)
    error = abs(simulated @ [1, 1j, 0] - target)
    return {
        "position_error": error.mean(),
        "position_error_baseline": baseline.mean(),
        "position_error_frozen": abs(target).mean(),
        "position_error_median": np.median(error),
        "position_error_median_baseline": np.median(baseline),
        "position_error_spared": (error * spared).sum() / max(spared.sum(), 1),
        "spared_share": spared.mean(),
        "height_error": abs(simulated - real)[:, 2].mean(),
        "height_error_frozen": abs(real[:, 2]).mean(),
    }


@torch.inference_mode()
def _events(simulator: Simulator, log: MatchLog, level: Level | None) -> list[tuple[np.ndarray, ...]]:
    """For each live player and real frame: the chances of a hit and of death, what happened, and who gets the blame."""
    damages, parts = np.array(simulator.config.damages), []
    for frames in _batches(np.arange(len(log)), log):
        worlds, suspects, dies = log.worlds[frames], log.suspects[frames], log.dies[frames]
        odds = simulator.combat(Bodies.of(worlds), torch.from_numpy(log.inputs[frames]), level).exp().numpy()
        chances = odds / (1 + odds.sum((2, 3), keepdims=True))
        hit = chances[..., damages > 0].sum((2, 3))
        kill = (chances * (damages >= worlds.health[..., None, None])).sum(-1)
        named = np.take_along_axis(suspects, kill.argmax(-1, keepdims=True), -1)[..., 0]
        guessed = suspects.sum(-1) / worlds.alive.sum(-1, keepdims=True).clip(1)
        values = (hit, dies | (log.damage[frames] > 0), kill.sum(-1), dies, named, guessed)
        parts.append(tuple(array[log.at_risk[frames]] for array in values))
    return parts


def _event_scores(*arrays: np.ndarray) -> dict[str, np.floating]:
    hit_chance, hit, death_chance, died, named, guessed = arrays
    scores = {}
    for name, chance, happened in (("hit", hit_chance, hit), ("death", death_chance, died)):
        if happened.any():
            ranks = np.flatnonzero(happened[np.argsort(-chance)]) + 1
            scores[f"{name}_precision"] = (np.arange(1, len(ranks) + 1) / ranks).mean()
            scores[f"{name}_precision_floor"] = happened.mean()
            scores[f"{name}_rate_ratio"] = chance.sum() / happened.sum()
    if (known := died & (guessed < 1)).any():
        scores |= {"killer_accuracy": named[known].mean(), "killer_accuracy_floor": guessed[known].mean()}
    return scores
