"""How much each pair of players matters to each other, from 0 to 1. P is players and n is frames.

Two players are relevant when they share a scene (they stand close and look at the same place) or face each other.
The distances below are the published ones, in inches.
"""

import numpy as np

from multiplayer_wan.world.cameras import view_axes
from multiplayer_wan.world.game import Camera, Game
from multiplayer_wan.world.state import States

INCH = 0.0254  # metres
NEAR_SCALE = 700.0
AIM_RANGE, AIM_SCALE = 1200.0, 900.0
CLEAR_SIGHT, END_OF_SIGHT = 900.0, 1200.0
FULL_REACH, END_OF_REACH = 1000.0, 1400.0
FAST_SHARE = 0.75  # of the scene term; the slow window gives the rest
NEW_SHARE = 0.6  # of each smoothed term; the previous decision gives the rest


class Relevance:
    """Relevance at successive decisions, `period` frames apart, each smoothed with the one before."""

    def __init__(self, game: Game, period: int) -> None:
        self._game = game
        self._period = period
        self._previous: np.ndarray | None = None  # [2, P, P], the smoothed scene and facing terms

    def update(self, window: States) -> np.ndarray:
        """float64 [P, P], symmetric, from the deciding frame and up to `period` frames before it."""
        period = self._period
        recent = slice(-(period // 4 + 1), None)
        slow = _fading_weights(len(window), half_life=period / 4)
        fast = _fading_weights(len(slow[recent]), half_life=period / 12)

        eyes = window.position * (self._game.metres_per_unit / INCH)  # one eye height for all, so it cancels
        axes = view_axes(window)
        live = _both(window.alive & window.logged)  # [P, P, n]
        distance = _distances(eyes)
        near = live * np.exp(-distance / NEAR_SCALE)
        aim = live * np.exp(-_distances(eyes - AIM_RANGE * axes[..., 2]) / AIM_SCALE)
        scene = FAST_SHARE * np.sqrt((near[..., recent] @ fast) * (aim[..., recent] @ fast))
        scene += (1 - FAST_SHARE) * np.sqrt((near @ slow) * (aim @ slow))

        live, distance = live[..., recent], distance[..., recent]
        in_view = _in_view(eyes[:, recent], axes[:, recent], self._game.camera)
        facing = (live * np.sqrt(in_view * in_view.swapaxes(0, 1)) * _taper(distance, CLEAR_SIGHT, END_OF_SIGHT)) @ fast
        in_range = (live * _taper(distance, FULL_REACH, END_OF_REACH)) @ fast > 1e-8
        in_range &= _both(window.logged[:, recent]).all(-1)

        terms = np.stack([scene, facing])
        if self._previous is not None:
            terms = NEW_SHARE * terms + (1 - NEW_SHARE) * self._previous
        terms[1] *= in_range
        both_alive = live.any(-1)
        self._previous = terms if both_alive.any() else None
        upper = np.triu(both_alive * terms.max(0).clip(0, 1))  # mirrored, so symmetric to the last bit
        return upper + upper.T


def _fading_weights(frames: int, half_life: float) -> np.ndarray:
    weights = np.exp2(np.arange(1 - frames, 1) / half_life)
    return weights / weights.sum()


def _both(flags: np.ndarray) -> np.ndarray:
    """bool [P, P, n]: two different players both have the flag."""
    return flags[:, None] & flags & ~np.eye(len(flags), dtype=bool)[..., None]


def _distances(points: np.ndarray) -> np.ndarray:
    offsets = points - points[:, None]
    return np.sqrt(np.einsum("ijnx,ijnx->ijn", offsets, offsets))


def _taper(distance: np.ndarray, full: float, none: float) -> np.ndarray:
    return (1 + np.cos(np.pi * ((distance - full) / (none - full)).clip(0, 1))) / 2


def _in_view(eyes: np.ndarray, axes: np.ndarray, camera: Camera) -> np.ndarray:
    """[P, P, n]: how well player j sits in player i's picture; 1 is close and central, 0 is outside it."""
    right, up, backwards = np.einsum("ijnx,inxa->aijn", eyes - eyes[:, None], axes)
    depth = np.maximum(-backwards, 1)
    across = right / (depth * np.tan(np.radians(camera.horizontal_fov / 2)))
    along = up / (depth * np.tan(np.radians(camera.vertical_fov / 2)))
    inside = (depth > 1) & (abs(across) <= 1) & (abs(along) <= 1)
    return inside * (1 - np.sqrt((across**2 + along**2) / 2)).clip(0, 1) * np.minimum(1, CLEAR_SIGHT / depth)
