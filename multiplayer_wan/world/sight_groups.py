"""Groups by sight: each player's group is whom they see, and whose pictures overlap theirs most.

It needs no distance in any unit, so it suits every camera. P is players and n is frames.
"""

import numpy as np

from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.sight import in_picture, is_unobstructed, places_shown, project
from multiplayer_wan.world.state import States

SAMPLES = (6, 6)  # points of a picture by which its overlap with others is judged
SMALLEST_SEEN = 0.02  # of the picture's height; a body that looks smaller is not seen


def groups_by_sight(
    states: States, game: Game, mates: int = 4, level: Level | None = None, chunk: int = 1
) -> np.ndarray:
    """bool [n, P, P]: row p is p's group, alike for each `chunk` frames.

    It holds p, everybody whom p sees, and others who share p's scene until there are `mates` beside p.
    """
    oneself = np.eye(states.players, dtype=bool)[..., None]
    both_live = states.alive[:, None] & states.alive & ~oneself
    seen, overlap = (
        (both_live * part).reshape(*oneself.shape[:2], -1, chunk).max(-1)
        for part in (_sees(states, game, level), _overlap(states, game, level))
    )
    relevance = 2 * seen + overlap
    rank = np.argsort(-relevance, 1, kind="stable").argsort(1)
    groups = oneself | seen | (rank < mates) & (relevance > 0)
    return groups.repeat(chunk, -1).transpose(2, 0, 1) & states.present.T[:, None] & states.present.T[..., None]


def _sees(states: States, game: Game, level: Level | None) -> np.ndarray:
    """bool [viewer, other, n]: some of the other's body is in the picture."""
    body, camera = game.body_or_person, game.camera
    half_length, half_width = np.array(body.footprint) * 0.49  # a body that only touches the edge is not in the picture
    corners = np.array([0, 1, 1, -1, -1]) * half_length + 1j * np.array([0, 1, -1, 1, -1]) * half_width
    around = np.exp(1j * np.radians(states.yaw))[..., None] * corners
    heights = np.broadcast_to(np.array([0.5, 0.1, 0.9, 0.9, 0.1]) * body.height, around.shape)
    points = _for_all_viewers(states.position[:, :, None] + np.stack([around.real, around.imag, heights], -1))
    shares, depth = project(points, states, camera)
    shown = in_picture(shares) & is_unobstructed(points, states, camera, level)
    if not camera.is_top_down:
        shown &= body.height > SMALLEST_SEEN * 2 * depth * np.tan(np.radians(camera.vertical_fov / 2))
    return np.any(_by_pair(shown), axis=-1)


def _overlap(states: States, game: Game, level: Level | None) -> np.ndarray:
    """[player, other, n]: the share of the player's picture that the other's shows too."""
    points = _for_all_viewers(places_shown(states, game, SAMPLES, level)[0])
    shown = in_picture(project(points, states, game.camera)[0]) & is_unobstructed(points, states, game.camera, level)
    return _by_pair(shown).mean(-1).swapaxes(0, 1)


def _for_all_viewers(points: np.ndarray) -> np.ndarray:
    """[1, n, P * K, 3] from each player's points [P, n, K, 3]."""
    return points.swapaxes(0, 1).reshape(1, points.shape[1], -1, 3)


def _by_pair(shown: np.ndarray) -> np.ndarray:
    """[viewer, whose point, n, K] from [viewer, n, P * K]."""
    return shown.reshape(*shown.shape[:2], len(shown), -1).swapaxes(1, 2)
