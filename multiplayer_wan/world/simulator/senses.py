"""All that the simulator knows of a level: a few rays from each player. Feet are float32 [W, P, 3]."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from multiplayer_wan.world.game import Body
from multiplayer_wan.world.level import Level

WAIST = 0.45  # of the body's height: rays start here, above any stair
CHEST = 0.6  # of the body's height: where others look and aim
FAR = 8.0  # body heights; a ray that finds nothing reports this
CLEARANCE = 0.25  # body radii that the waist keeps from the mesh, whatever the network says

_RING = np.exp(2j * np.pi * np.arange(32) / 32).astype(np.complex64)
_OUTWARDS = np.stack([_RING.real, _RING.imag, 0 * _RING.real], -1)
_SIDES, _CORNERS = [(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)], [(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)]
_PROBES = 0.98 * np.array([(0, 0, 0), (0, 0, 0), *_SIDES, *_CORNERS], np.float32)
_UP = np.array((0, 0, 1), np.float32)
_UP_THEN_DOWN = np.array([(0, 0, 1)] + [(0, 0, -1)] * 9, np.float32)


@dataclass(frozen=True, eq=False)
class Surroundings:
    """What the live players of a batch sense where they stand. Rays are cast on first use, and only once."""

    level: Level
    body: Body
    feet: np.ndarray
    eye_height: np.ndarray
    yaw: np.ndarray
    pitch: np.ndarray
    alive: np.ndarray

    @classmethod
    def of(cls, level: Level, body: Body, players: Any) -> Self:
        """`players` is a batch of `WorldState`, or its `Bodies` with no gradients."""
        pose = (players.position, players.eye_height, players.yaw, players.pitch)
        feet, eye_height, yaw, pitch = (np.asarray(values).astype(np.float32) for values in pose)
        return cls(level, body, feet, eye_height, yaw, pitch, np.asarray(players.alive) > 0)

    @cached_property
    def walls(self) -> tuple[np.ndarray, np.ndarray]:
        """As the function gives them. The dead are in empty space."""
        points = np.tile(FAR * self.body.height * _RING, (*self.alive.shape, 1))
        normals = np.tile(-_RING, (*self.alive.shape, 1))
        points[self.alive], normals[self.alive] = walls(self.level, self.body, self.feet[self.alive])
        return points, normals

    @cached_property
    def in_sight(self) -> np.ndarray:
        """bool [W, P, P]: whether both players live, and nothing lies between one's eye and the other's chest."""
        seen = self.alive[:, None] & self.alive[:, :, None] & ~np.eye(self.alive.shape[1], dtype=bool)
        world, viewer, other = seen.nonzero()
        eyes, chests = self._eyes[world, viewer], self.feet[world, other] + _UP * np.float32(CHEST * self.body.height)
        seen[world, viewer, other] = _cast(self.level, eyes, chests - eyes)[0] > 1
        return seen

    @cached_property
    def ahead(self) -> np.ndarray:
        """[W, P]: how far off the level is in the middle of each view."""
        yaw, pitch = np.radians(self.yaw), np.radians(self.pitch)
        direction = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), -np.sin(pitch)], -1)
        return np.minimum(_cast(self.level, self._eyes, direction)[0], FAR * self.body.height)

    @cached_property
    def _eyes(self) -> np.ndarray:
        return self.feet + _UP * self.eye_height[..., None]


def walls(level: Level, body: Body, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """complex [W, P, rays]: where a ring of rays meets the level, from the player, and the normals that face them."""
    upright, normals = _upright(level)
    distance, triangle = _cast(upright, _waist(body, feet)[..., None, :], _OUTWARDS)
    normal = normals.take(triangle)
    facing = normal * -np.sign((normal * _RING.conj()).real)
    return np.minimum(distance, FAR * body.height) * _RING, np.where(triangle < 0, -_RING, facing)


@lru_cache(maxsize=4)
def _upright(level: Level) -> tuple[Level, np.ndarray]:
    """Without floors and ceilings, which only slow a horizontal ray down; and its normals on the plan, of length 1."""
    normals = np.ascontiguousarray(level.normals[:, :2]).view(np.complex64)[:, 0]
    kept = (normals != 0) | (not normals.any())
    return Level(level.triangles[kept]), np.sign(normals[kept])


def heights(level: Level, body: Body, feet: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """[W, P, 4] above the feet: the ceiling, and the highest floor under the body's middle, sides and corners."""
    distance = np.zeros((*alive.shape, len(_PROBES)), np.float32)
    distance[alive] = _cast(level, _waist(body, feet[alive])[:, None] + body.radius * _PROBES, _UP_THEN_DOWN)[0]
    distance = np.minimum(distance, FAR * body.height)
    distance[..., 1:] = np.minimum.accumulate(distance[..., 1:], -1)
    return (WAIST * body.height + distance * _UP_THEN_DOWN[:, 2])[..., [0, 1, 5, 9]]


def in_sight(level: Level, eyes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """bool [W, P, P]: whether nothing lies between each eye [W, P, 3] and the points at `offsets` from it."""
    return _cast(level, eyes[..., None, :], offsets)[0] > 1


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
    for axis in range(3):  # NumPy is slow to broadcast rows of three
        rays[0, ..., axis], rays[1, ..., axis] = origins[..., axis], directions[..., axis]
    distance, triangle = level.cast(*rays.reshape(2, -1, 3))
    return distance.reshape(rays.shape[1:-1]), triangle.reshape(rays.shape[1:-1])
