"""Footage whose quality is known, to give each measure its floor and its ceiling."""

from collections.abc import Iterator

import numpy as np

from multiplayer_wan.evaluation.rollouts import Rollout
from multiplayer_wan.footage.truth import sides

# The groups of measures that each is a yardstick for.
YARDSTICK_FOR = {
    "real": ("picture", "frechet", "consistency", "opponents", "actions"),
    "frozen": ("picture", "frechet", "consistency", "opponents", "actions"),
    "mean_image": ("picture", "frechet", "consistency"),
    "removed": ("opponents",),
    "swapped": ("opponents",),
}


def baselines(rollout: Rollout, mean_image: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each one's name and frames, uint8 [P, n, H, W, 3]."""
    real = rollout.real
    yield "real", real
    yield "frozen", np.broadcast_to(real[:, :1], real.shape)
    yield "mean_image", np.broadcast_to(mean_image, real.shape)
    if rollout.boxes is not None:
        yield "removed", without_opponents(real, rollout.boxes)
        yield "swapped", np.roll(real, 1, axis=0)


def without_opponents(frames: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Each box is painted over, row by row, with a blend of the pixels to its left and right."""
    frames, (height, width) = frames.copy(), frames.shape[2:4]
    for player, frame, place in np.argwhere(~np.isnan(boxes[..., 0])):
        pixels = (boxes[player, frame, place] * sides((height, width))).round().astype(int)
        left, top, right, bottom = np.clip(pixels + np.array([-1, -1, 1, 1]), 0, sides((height, width)))
        rows = frames[player, frame, top:bottom]
        edges = rows[:, max(left - 1, 0)], rows[:, min(right, width - 1)]
        rows[:, left:right] = np.linspace(*edges, right - left, axis=1)
    return frames
