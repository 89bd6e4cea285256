"""Scores footage against a rollout's truth. A take is one version of the rollouts: generated, real or a baseline."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiplayer_wan.evaluation.frechet import frechet_distance
from multiplayer_wan.evaluation.rollouts import Rollout, evenly
from multiplayer_wan.measures import picture
from multiplayer_wan.measures.consistency import MEASURES, Consistency
from multiplayer_wan.measures.judges import Judges
from multiplayer_wan.measures.judges.probe import agreement, mean_agreement

GROUPS = {
    "picture": ("psnr", "ssim", "detail"),
    "frechet": ("frechet",),
    "consistency": MEASURES,
    "opponents": ("opponent_recall", "opponent_false_rate"),
    "actions": ("action_recovery",),
}
CHUNK = 32  # frames that are held as floats at once
MINUTE = 60  # seconds
RESAMPLES, INTERVAL = 400, (2.5, 97.5)  # per cent

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Features:
    """What the Fréchet distance is taken with."""

    extract: Callable[[np.ndarray], np.ndarray]
    reference: np.ndarray  # of real frames from all over the episodes
    per_second: int  # frames sampled from each second of each rollout


def read_views(frames: np.ndarray, rollout: Rollout, judges: Judges | None, groups: Collection[str]) -> Columns:
    """What each of uint8 [P, n, H, W, 3] shows, as arrays that begin with [P, n]."""
    views: dict[str, list[Any]] = defaultdict(list)
    for player, (view, real) in enumerate(zip(frames, rollout.real, strict=True)):
        if "picture" in groups:
            pairs = [(view[first : first + CHUNK], real[first : first + CHUNK]) for first in range(0, len(view), CHUNK)]
            views["error"].append(np.concatenate([picture.squared_error(*pair) for pair in pairs]))
            views["ssim"].append(np.concatenate([picture.ssim(*pair) for pair in pairs]))
            views["detail"].append(np.concatenate([picture.detail(ours) for ours, _ in pairs]))
        if "opponents" in groups and judges and rollout.boxes is not None:
            sightings, threshold = judges.look(view, rollout.boxes[player]), judges.config.threshold
            views["opponents"].append(np.isfinite(sightings.opponents).sum(1))
            views["found"].append((sightings.opponents > threshold).sum(1))
            views["false"].append(sightings.elsewhere > threshold)
        if "actions" in groups and judges:
            # A frame is scored on the action that led to it.
            logged = np.concatenate([rollout.scene.actions.buttons[player], rollout.scene.actions.axes[player]], 1)
            views["logged"].append(np.roll(logged, 1, axis=0))
            views["read"].append(np.pad(judges.read_actions([view]), ((1, 0), (0, 0))))
    return {name: np.stack(rows) for name, rows in views.items()}


class Take:
    """Gathers rollouts, and pools them frame by frame."""

    def __init__(self, features: Features | None, actions: tuple[str, ...], seed: int, fps: float) -> None:
        self._features, self._actions, self._seed, self._fps = features, actions, seed, fps
        self._rollouts: list[tuple[Columns, Consistency]] = []
        self._samples: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, frames: np.ndarray, ours: Columns, real: Columns, live: np.ndarray, counts: Consistency) -> None:
        """`ours` and `real` are from `read_views`. Both are kept on the same frames, so that their ratios are fair."""
        players, times = np.nonzero(live)
        rows = {"second": (seconds := self._seconds(times))}
        for name, values in ours.items():
            rows |= {name: values[live], f"real_{name}": real[name][live]}
        self._rollouts.append((rows, counts))
        if self._features and len(seconds):
            count, order = self._features.per_second, np.unique(seconds)
            parts = [np.flatnonzero(seconds == second) for second in order]
            chosen = np.concatenate([part[evenly(len(part), count)] for part in parts])
            features = self._features.extract(frames[players[chosen], times[chosen]])
            for second, part in zip(order, np.split(features, len(order)), strict=True):
                self._samples[second].append(part)

    def summary(self) -> dict[str, Any]:
        """The measures over all frames, and under `by_second` and `by_minute` a list of each."""
        rows, counts = _pooled(self._rollouts)
        seconds = int(rows["second"].max(initial=-1)) + 1
        overall = self._during(rows, counts, 0, seconds)
        whole: dict[str, Any] = dict(overall)
        for key, period in (("by_second", 1), ("by_minute", MINUTE)):
            each = [self._during(rows, counts, first, first + period) for first in range(0, seconds, period)]
            whole[key] = {name: [measures[name] for measures in each] for name in overall}
        if "read" in rows:
            whole["by_action"] = dict(
                zip(self._actions, map(finite, agreement(rows["read"], rows["logged"])), strict=True)
            )
        return whole

    def intervals(self) -> dict[str, list[float]]:
        """Each measure's range over resamplings of whole rollouts, since the frames of one are not independent.

        The Fréchet distance has none: repeated samples would raise it.
        """
        if (count := len(self._rollouts)) < 2:
            return {}
        draws = np.random.default_rng(self._seed).integers(count, size=(RESAMPLES, count))
        each = [self._measures(*_pooled([self._rollouts[at] for at in draw])) for draw in draws]
        values = {
            name: [one[name] for one in each if math.isfinite(one.get(name, math.nan))]
            for group in GROUPS.values()
            for name in group
        }
        return {name: np.percentile(some, INTERVAL).tolist() for name, some in values.items() if some}

    def _seconds(self, frames: np.ndarray) -> np.ndarray:
        return ((frames - 1) // self._fps).astype(int)

    def _during(self, rows: Columns, counts: Consistency, first: int, stop: int) -> dict[str, float | None]:
        times = rows["second"], self._seconds(np.arange(len(counts)))
        chosen, counted = ((first <= seconds) & (seconds < stop) for seconds in times)
        measures = self._measures({name: values[chosen] for name, values in rows.items()}, counts[counted])
        if self._features:
            samples = np.array([row for second in range(first, stop) for part in self._samples[second] for row in part])
            measures["frechet"] = frechet_distance(samples, self._features.reference)
            measures["frechet_samples"] = len(samples)
        measures |= {f"{name}_cases": cases for name, cases in counts[counted].cases().items()}
        return {name: finite(value) for name, value in measures.items()}

    def _measures(self, rows: Columns, counts: Consistency) -> dict[str, float]:
        frames, total = len(rows["second"]), {name: float(values.sum(dtype=float)) for name, values in rows.items()}
        measures: dict[str, float] = {"frames": frames} | counts.shares()
        if "error" in rows:
            measures["psnr"] = picture.psnr(_ratio(total["error"], frames))
            measures["ssim"] = _ratio(total["ssim"], frames)
            measures["detail"] = _ratio(total["detail"], total["real_detail"])
        if "found" in rows:
            measures["opponents"] = int(total["opponents"])
            measures["opponents_found"] = _ratio(total["found"], total["opponents"])
            measures["opponent_recall"] = _ratio(total["found"], total["real_found"])
            measures["opponent_false_rate"] = _ratio(total["false"], frames)
        if "read" in rows:
            logged, on_real = rows["logged"], mean_agreement(rows["real_read"], rows["logged"])
            shuffled = np.random.default_rng(self._seed).permutation(logged)
            measures["action_score"] = mean_agreement(rows["read"], logged)
            measures["action_recovery"] = _ratio(measures["action_score"], on_real)
            measures["action_recovery_shuffled"] = _ratio(mean_agreement(rows["read"], shuffled), on_real)
        return measures


def _pooled(rollouts: list[tuple[Columns, Consistency]]) -> tuple[Columns, Consistency]:
    rows = {name: np.concatenate([columns[name] for columns, _ in rollouts]) for name in rollouts[0][0]}
    return rows, sum((counts for _, counts in rollouts), Consistency())


def finite(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return np.asarray(value).item() if math.isfinite(value) else None


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else math.nan
