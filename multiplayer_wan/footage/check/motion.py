"""What a video's own pictures say about movement, to compare with its log."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multiplayer_wan.footage.layout import Recording
from multiplayer_wan.footage.video import VideoReader

THUMBNAIL = (36, 96)
LARGEST_SHIFT = 16  # thumbnail pixels a frame
STILL_CHANGE = 1.0  # mean change, out of 255, that compression alone stays under
CHUNK = 256


@dataclass(frozen=True, eq=False)
class Motion:
    """Entry i is about the step from frame i to frame i + 1."""

    shift: np.ndarray  # float [n - 1], how far the picture slides to the right, as it does in a turn to the left
    still: np.ndarray  # bool [n - 1], the picture is the same as when it last changed

    @classmethod
    def of(cls, recording: Recording, fps: float, frames: int) -> Self:
        reader = VideoReader(recording.video, fps, recording.video_start, THUMBNAIL)
        shift, still = np.zeros(frames - 1), np.zeros(frames - 1, bool)
        previous = last_change = reader.read(0, 1)[..., 1].astype(np.float32)
        for first in range(1, frames, CHUNK):
            greens = reader.read(first, min(first + CHUNK, frames))[..., 1].astype(np.float32)
            shift[first - 1 : first - 1 + CHUNK] = _shifts(np.concatenate([previous, greens]))
            for step, picture in enumerate(greens, first - 1):
                still[step] = abs(picture - last_change).mean() < STILL_CHANGE
                last_change = last_change if still[step] else picture
            previous = greens[-1:]
        return cls(shift, still)

    def agreement(self, turns: np.ndarray, usable: np.ndarray, delays: range) -> dict[int, float]:
        """How well the log's turns match the picture's, each number of frames later, in standard errors.

        Changes of turning are compared, since they are sharp in time and walking sideways adds little to them.
        """
        logged, shown = np.diff(_without_outliers(turns)), np.diff(_without_outliers(self.shift))
        steps = np.flatnonzero(usable[:-1] & usable[1:])
        scores = dict.fromkeys(delays, 0.0)
        for delay in delays:
            shared = steps[(steps + delay >= 0) & (steps + delay < len(shown))]
            ours, theirs = logged[shared], shown[shared + delay]
            changes = int((abs(ours) > 0.01).sum())
            if changes >= 5 and theirs.any():
                correlation = ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs))
                # A few sharp turns in a long, calm stretch are still only a few pieces of evidence.
                scores[delay] = float(np.arctanh(0.98 * correlation) * min(len(shared), 4 * changes) ** 0.5)
        return scores


def _without_outliers(values: np.ndarray) -> np.ndarray:
    limit = np.quantile(abs(values[values != 0]), 0.8) if values.any() else 0
    return values.clip(-limit, limit)


def _shifts(pictures: np.ndarray) -> np.ndarray:
    """For each pair of neighbours in [n, H, W], the sideways shift that best matches the middle of the first."""
    height, width = THUMBNAIL
    band = pictures[:, height // 6 : -height // 4]  # leaves out where games put weapons and scores
    middle = band[:-1, :, LARGEST_SHIFT : width - LARGEST_SHIFT]
    candidates = np.array(sorted(range(-LARGEST_SHIFT, LARGEST_SHIFT + 1), key=abs))  # a tie goes to the smallest
    errors = [
        abs(band[1:, :, LARGEST_SHIFT + shift : width - LARGEST_SHIFT + shift] - middle).mean((1, 2))
        for shift in candidates
    ]
    return candidates[np.argmin(errors, 0)]
