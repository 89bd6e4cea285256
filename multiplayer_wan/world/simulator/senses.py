"""All that the simulator knows of a level: a few rays from each player. Feet are float32 [W, P, 3]."""

import numpy as np

from multiplayer_wan.world.game import Body
from multiplayer_wan.world.level import Level

WAIST = 0.45  # of the body's height: rays start here, above any stair
FAR = 8.0  # body heights; a ray that finds nothing reports this
CLEARANCE = 0.25  # body radii that the waist keeps from the mesh, whatever the network says

_RING = np.exp(2j * np.pi * np.arange(32) / 32).astype(np.complex64)
_OUTWARDS = np.stack([_RING.real, _RING.imag, 0 * _RING.real], -1)
_SIDES, _CORNERS = [(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)], [(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)]
_PROBES = 0.98 * np.array([(0, 0, 0), (0, 0, 0), *_SIDES, *_CORNERS], np.float32)
_UP_THEN_DOWN = np.array([(0, 0, 1)] + [(0, 0, -1)] * 9, np.float32)


def walls(level: Level, body: Body, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """complex [W, P, rays]: where a ring of rays meets the level, from the player, and the normals that face them."""
    distance, triangle = _cast(level, _waist(body, feet)[..., None, :], _OUTWARDS)
    normal = np.ascontiguousarray(level.normals[:, :2]).view(np.complex64)[triangle, 0]
    facing = np.sign(normal) * -np.sign((normal * _RING.conj()).real)  # of length 1, also on a slope
    return np.minimum(distance, FAR * body.height) * _RING, np.where(triangle < 0, -_RING, facing)


def heights(level: Level, body: Body, feet: np.ndarray) -> np.ndarray:
    """[W, P, 4] above the feet: the ceiling, and the highest floor under the body's middle, sides and corners."""
    distance, _ = _cast(level, _waist(body, feet)[..., None, :] + body.radius * _PROBES, _UP_THEN_DOWN)
    distance = np.minimum(distance, FAR * body.height)
    distance[..., 1:] = np.minimum.accumulate(distance[..., 1:], -1)
    return (WAIST * body.height + distance * _UP_THEN_DOWN[:, 2])[..., [0, 1, 5, 9]]


def in_sight(level: Level, eyes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """bool [W, P, P]: whether nothing lies between each eye [W, P, 3] and the points at `offsets` from it."""
    return _cast(level, eyes[..., None, :], offsets)[0] > 1


def ahead(level: Level, body: Body, eyes: np.ndarray, yaw: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """[W, P]: how far off the level is in the middle of each view."""
    yaw, pitch = np.radians(yaw), np.radians(pitch)
    direction = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), -np.sin(pitch)], -1)
    return np.minimum(_cast(level, eyes, direction)[0], FAR * body.height)


def is_clear(level: Level, body: Body, feet: np.ndarray, move: np.ndarray) -> np.ndarray:
    """bool [W, P]: whether a complex move stays clear of the mesh. No weights can take a player through a wall."""
    direction = np.stack([move.real, move.imag, 0 * move.real], -1)
    distance, triangle = _cast(level, _waist(body, feet), direction)
    approach = abs((level.normals[triangle] * direction).sum(-1))
    return np.isinf(distance) | ((np.minimum(distance, 1e9) - 1) * approach > CLEARANCE * body.radius)


def is_inside(level: Level, body: Body, feet: np.ndarray) -> np.ndarray:
    """bool [...]: whether there is a floor below the waist, and it is one that faces up."""
    _, triangle = _cast(level, _waist(body, feet), _UP_THEN_DOWN[1])
    return (triangle >= 0) & (level.normals[triangle, 2] > 0)


def _waist(body: Body, feet: np.ndarray) -> np.ndarray:
    return feet + np.array((0, 0, WAIST * body.height), np.float32)


def _cast(level: Level, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rays = np.empty((2, *np.broadcast(origins, directions).shape), np.float32)
    rays[0], rays[1] = origins, directions
    distance, triangle = level.cast(*rays.reshape(2, -1, 3))
    return distance.reshape(rays.shape[1:-1]), triangle.reshape(rays.shape[1:-1])
