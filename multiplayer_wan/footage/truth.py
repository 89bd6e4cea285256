"""What the logs say a view should show. P is players, n is frames and K is the most opponents in one view.

A box is (left, top, right, bottom) in shares of the picture. Unused places among the K are NaN.
"""

import numpy as np

from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.video.fit import Size, cover

SPAWN_SECONDS = 1.0


def settled(alive: np.ndarray, fps: float) -> np.ndarray:
    """bool [P, n]: alive, and past the second after a spawn. Being alive at frame 0 is no spawn."""
    frames = np.arange(alive.shape[1])
    last_dead = np.maximum.accumulate(np.where(alive, -np.inf, frames), axis=1)
    return frames - last_dead > round(SPAWN_SECONDS * fps)


def live_views(episode: Episode) -> np.ndarray:
    """bool [P, n]: the frames worth judging, up to the end of the longest video."""
    filmed = np.arange(len(episode)) < np.array(episode.video_frames)[:, None]
    return (settled(episode.states.alive, episode.game.fps) & filmed)[:, : max(episode.video_frames)]


def seen_boxes(episode: Episode, size: Size) -> np.ndarray | None:
    """float [P, n, K, 4]: the opponents in each view as fitted to `size`. None unless every log has `seen`."""
    logs = episode.read_ticks()
    if not all("seen" in log for log in logs):
        return None
    most = max(len(seen) for log in logs for seen in log["seen"])
    boxes = np.full((episode.players, len(episode), max(most, 1), 4), np.nan, np.float32)
    for view, log, video in zip(boxes, logs, episode.video_infos, strict=True):
        for frame, seen in enumerate(log["seen"]):
            for place, box in enumerate(seen):
                view[frame, place] = box["left"], box["top"], box["left"] + box["width"], box["top"] + box["height"]
        view[:] = fit_boxes(view, video.size, size)
    return boxes


def fit_boxes(boxes: np.ndarray, source_size: Size, size: Size) -> np.ndarray:
    """Where `fit_frames` puts the boxes [..., 4]. One that is cropped away becomes NaN."""
    scaled, corner = cover(source_size, size)
    fitted = ((boxes * sides(scaled) - sides(corner)) / sides(size)).clip(0, 1)
    fitted[(fitted[..., 2:] <= fitted[..., :2]).any(-1)] = np.nan
    return fitted


def sides(size: Size) -> np.ndarray:
    """What to multiply a box by for pixels."""
    return np.tile(size[::-1], 2)


def heights(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 3] - boxes[..., 1]
