"""From a log's rows, which come at any rate, to a game's frames. Time is counted in frames throughout."""

from dataclasses import dataclass
from typing import Self

import numpy as np

LONGEST_TICK_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class Clock:
    """When each row of a log begins, and how long it speaks for."""

    begins: np.ndarray  # float64 [rows], never falling
    ends: np.ndarray  # float64 [rows], the next row's beginning unless ticks are missing in between
    frames: np.ndarray  # 0, 1, ... n - 1

    @classmethod
    def of(cls, seconds: np.ndarray, fps: float, frames: int | None = None) -> Self:
        """For n = `frames`, or to the end of the log."""
        begins = _snap(seconds * fps)
        steps = np.diff(begins)
        tick = float(np.median(steps)) if len(steps) else 1.0
        # A log of events has a row only when something changes, so a pause in it is no gap.
        on_time = np.sum(abs(steps - tick) < tick / 3)
        is_regular = 0 < tick <= max(1, LONGEST_TICK_SECONDS * fps) and 3 * on_time >= 2 * len(steps)
        ends = np.append(begins[1:], begins[-1] + tick if is_regular else np.floor(begins[-1]) + 1)
        if is_regular:
            ends = np.where(ends - begins > 1.6 * tick, begins + tick, ends)
        if frames is None:
            frames = max(round(ends[-1]), int(begins[-1] + 0.5), 1)
        return cls(begins, ends, np.arange(frames))

    @property
    def row(self) -> np.ndarray:
        """int [n], the row in force when each frame is shown."""
        return np.maximum(np.searchsorted(self.begins, self.frames, "right") - 1, 0)

    @property
    def present(self) -> np.ndarray:
        """bool [n], the log has begun by the middle of the frame and has not ended."""
        return (self.frames + 0.5 > self.begins[0]) & (self.frames < self.ends[-1] - 1e-6)

    @property
    def logged(self) -> np.ndarray:
        """bool [n], present and not in a gap."""
        return self.present & (self.frames < self.ends[self.row] - 1e-6)

    def held(self, pressed: np.ndarray) -> np.ndarray:
        """bool [n]: pressed in a row that begins within the frame, however briefly, or at the middle of the frame."""
        presses = np.append(0, np.cumsum(pressed))[np.searchsorted(self.begins, np.arange(len(self.frames) + 1))]
        at_middle = pressed[np.maximum(np.searchsorted(self.begins, self.frames + 0.5, "right") - 1, 0)]
        return (np.diff(presses) > 0) | at_middle

    def total(self, amounts: np.ndarray, in_gaps: np.ndarray) -> np.ndarray:
        """float [n], each row's amount, and that of the gap after it, shared out by time."""
        edges = np.stack([self.begins, self.ends], 1).ravel()
        so_far = np.append(0, np.cumsum(np.stack([amounts, in_gaps], 1).ravel()))[:-1]
        bounds = np.arange(len(self.frames) + 1)
        first = np.searchsorted(edges, bounds).clip(max=len(edges) - 1)  # rows on a bound all fall after it
        at_bounds = np.where(edges[first] == bounds, so_far[first], np.interp(bounds, edges, so_far))
        # Rounding removes the running sum's error, which would turn a zero into 1e-13.
        return np.diff(at_bounds).round(10)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """float [n], the average over each frame of a value that is held from row to row."""
        gaps = np.append(self.begins[1:], self.ends[-1]) - self.ends
        covered = self.total(self.ends - self.begins, gaps)
        return self.total(values * (self.ends - self.begins), values * gaps) / np.where(covered > 0, covered, 1)

    def between(self, values: np.ndarray, alive: np.ndarray, period: float | None = None) -> np.ndarray:
        """float [n], interpolated, the short way round if there is a period, and never across a death."""
        row = self.row
        following = np.minimum(row + 1, len(values) - 1)
        span = self.begins[following] - self.begins[row]
        share = np.clip((self.frames - self.begins[row]) / np.where(span > 0, span, np.inf), 0, 1)
        change = values[following] - values[row]
        return values[row] + (wrapped(change, period) if period else change) * share * (alive[row] == alive[following])


def wrapped(change: np.ndarray, period: float = 360.0) -> np.ndarray:
    return (change + period / 2) % period - period / 2


def _snap(begins: np.ndarray) -> np.ndarray:
    """Undo the rounding of times in a log that ticks in step with the frames."""
    steps = np.diff(begins)
    per_frame = max(1, round(1 / np.median(steps[steps > 0]))) if (steps > 0).any() else 1
    ticks = begins * per_frame
    if abs(ticks - ticks.round()).max() < 0.1:
        return ticks.round() / per_frame
    return np.where(abs(begins - begins.round()) < 2e-3, begins.round(), begins)
