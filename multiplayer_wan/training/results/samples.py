"""A rollout to look at: every player's real view above, and the generated one below."""

from pathlib import Path

import numpy as np
from PIL import Image

from multiplayer_wan.footage.video import VideoWriter
from multiplayer_wan.training.results.validation import Rollout

PICTURE_WIDTH = 700  # at least, so that small pixels are enlarged sharply here and not blurred by a browser


def write_video(rollout: Rollout, frames: int, path: Path) -> None:
    with VideoWriter(path, rollout.scene.game.fps) as video:
        video.write(_side_by_side(rollout, slice(frames)))


def write_picture(rollout: Rollout, path: Path) -> None:
    """Of the last frame at which the most players are alive."""
    alive = rollout.scored.sum(0)
    frame = np.flatnonzero(alive == alive.max())[-1]
    picture = _side_by_side(rollout, slice(frame, frame + 1))[0]
    scale = -(-PICTURE_WIDTH // picture.shape[1])
    Image.fromarray(picture.repeat(scale, 0).repeat(scale, 1)).save(path)


def _side_by_side(rollout: Rollout, frames: slice) -> np.ndarray:
    return np.concatenate([np.concatenate(views[:, frames], 2) for views in (rollout.real, rollout.generated)], 1)
