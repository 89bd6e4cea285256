"""Whether the ground in a top-down video slides and turns as the poses and the camera say."""

from collections.abc import Callable

import numpy as np

from multiplayer_wan.footage.layout import Recording
from multiplayer_wan.footage.video import VideoReader
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.sight import in_picture, picture_points, places_shown, project
from multiplayer_wan.world.state import States

THUMBNAIL, SAMPLES = (64, 64), (16, 16)
BODY_MARGIN = 0.06  # of the picture: how far around it a body may tint the blurred thumbnail


class Ground:
    """One player's video, beside everybody's poses: the bodies move by themselves, so they are left out."""

    def __init__(self, recording: Recording, game: Game, states: States, player: int) -> None:
        self._reader = VideoReader(recording.video, game.fps, recording.video_start, THUMBNAIL)
        self._game, self._everybody, self._own = game, states, states.of_players([player])

    def errors(self, before: np.ndarray, after: np.ndarray, delays: range = range(1)) -> tuple[np.ndarray, np.ndarray]:
        """Mean squared differences between pairs of frames, each [delays, pairs]: when the first picture is moved as
        the log says, and when it is left still. The pictures are taken each number of frames later than the poses."""
        places = places_shown(self._own[after], self._game, SAMPLES)[0]
        shares = project(places, self._own[before], self._game.camera)[0][0]
        counts = in_picture(shares) & self._is_bare(places[0], before) & self._is_bare(places[0], after)
        weights = counts / counts.sum(1, keepdims=True).clip(min=1)
        in_place = np.broadcast_to(0.5 + picture_points(SAMPLES)[:, :2] * (0.5, -0.5), shares.shape)
        there, here = _sampler(shares), _sampler(in_place)
        first = max(0, before.min() + delays[0])
        pictures = _blurred(self._reader.read(first, max(first, after.max() + delays[-1]) + 1)[..., 1])
        moved, still = np.zeros((2, len(delays), len(before)))
        for index, delay in enumerate(delays):
            old, new = ((frames + delay - first).clip(min=0) for frames in (before, after))
            shown = here(pictures, new)
            moved[index] = (weights * (there(pictures, old) - shown) ** 2).sum(1)
            still[index] = (weights * (here(pictures, old) - shown) ** 2).sum(1)
        return moved, still

    def _is_bare(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """bool [n, K]: no body stands on the places [n, K, 3] in these frames."""
        states, extent = self._everybody[frames], self._game.camera.extent
        assert extent
        length, width = np.array(self._game.body_or_person.footprint) / 2 + BODY_MARGIN * max(extent)
        offsets = (places - states.position[:, :, None]) @ (1, 1j, 0) * np.exp(-1j * np.radians(states.yaw))[..., None]
        return ~((abs(offsets.real) < length) & (abs(offsets.imag) < width) & states.alive[..., None]).any(0)


def _blurred(pictures: np.ndarray) -> np.ndarray:
    """float32 [n, H, W]. A thin line then looks the same wherever it falls between pixels."""
    padded: np.ndarray = np.pad(pictures.astype(np.float32), ((0, 0), (2, 2), (2, 2)), "edge")
    for _ in range(4):
        padded = (padded[:, 1:, 1:] + padded[:, 1:, :-1] + padded[:, :-1, 1:] + padded[:, :-1, :-1]) / 4
    return padded


def _sampler(shares: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function from thumbnails, and n numbers among them, to their values at the points [n, K, 2]."""
    height, width = THUMBNAIL
    points = (shares * (width, height) - 0.5).clip(0, (width - 1.001, height - 1.001))
    pixels = points.astype(int) + np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[:, None, None]
    indices, blend = pixels @ (1, width), (1 - abs(points - pixels)).prod(-1).astype(np.float32)
    return lambda pictures, frames: (pictures.take(indices + height * width * frames[:, None]) * blend).sum(0)
