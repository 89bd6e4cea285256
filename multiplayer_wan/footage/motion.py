"""What a video's own pictures say about movement, to compare with its log."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multiplayer_wan.footage.layout import Recording
from multiplayer_wan.footage.video import VideoReader

THUMBNAIL = (36, 96)
LARGEST_SHIFT = 16  # thumbnail pixels a frame
STILL_LEVELS = 1.0  # mean change, out of 255, that compression alone stays under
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
                still[step] = abs(picture - last_change).mean() < STILL_LEVELS
                last_change = last_change if still[step] else picture
            previous = greens[-1:]
        return cls(shift, still)

    def agreement(self, turns: np.ndarray, usable: np.ndarray, delay: int) -> float:
        """The correlation of the log's turns with the picture's, `delay` frames later; 0 if there are too few."""
        steps = np.flatnonzero(usable)
        steps = steps[(steps + delay >= 0) & (steps + delay < len(self.shift))]
        logged, shown = turns[steps], self.shift[steps + delay]
        if len(steps) < 20 or np.count_nonzero(abs(np.diff(logged)) > 0.01) < 4 or not shown.std():
            return 0.0
        limit = np.quantile(abs(logged[logged != 0]), 0.9)  # the picture's shift is bounded too
        logged = logged.clip(-limit, limit)
        return float(np.corrcoef(logged, shown)[0, 1]) if logged.std() else 0.0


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
