"""What each pixel of each view looks at. P is players, n is frames, and a picture is h by w."""

import numpy as np

from multiplayer_wan.world.cameras import eyes, view_axes
from multiplayer_wan.world.game import Camera, Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.state import States

UNKNOWN_DEPTH = 4.0  # body heights: where a ray is taken to end if no mesh stops it


def ray_bases(states: States, camera: Camera) -> np.ndarray:
    """float32 [P, n, 3, 3]: times (across, up, 1), each from -1 to 1 over the picture, it gives a pixel's ray.

    A top-down camera's rays lead from its eye to the ground, and end there.
    """
    if camera.extent:
        yaw = np.radians(states.yaw if camera.turns else np.full_like(states.yaw, 90))
        cos, sin, zero = np.cos(yaw), np.sin(yaw), np.zeros_like(yaw)
        right = np.stack([sin, -cos, zero], -1) * camera.extent[0]
        up = np.stack([cos, sin, zero], -1) * camera.extent[1]
        centre = right * (0.5 - camera.anchor[0]) + up * (camera.anchor[1] - 0.5) - (0, 0, 1)
        return np.stack([right / 2, up / 2, centre], -1, dtype=np.float32)
    axes = view_axes(states)
    right, up, forward = axes[..., 0], axes[..., 1], -axes[..., 2]
    if camera.pitch == "shear":  # the picture stays upright and slides
        up = np.broadcast_to((0.0, 0.0, 1.0), right.shape)
        forward = np.cross(up, right) - up * np.tan(np.radians(states.pitch.clip(-89, 89)))[..., None]
    across, upward = np.tan(np.radians([camera.horizontal_fov, camera.vertical_fov]) / 2)
    return np.stack([right * across, up * upward, forward], -1, dtype=np.float32)


def picture_points(size: tuple[int, int]) -> np.ndarray:
    """float32 [h * w, 3]: (across, up, 1) at the centre of each pixel, row by row."""
    down, across = (2 * (np.arange(count) + 0.5) / count - 1 for count in size)
    return np.stack(np.broadcast_arrays(across, -down[:, None], 1), -1, dtype=np.float32).reshape(-1, 3)


def places_shown(
    states: States, game: Game, size: tuple[int, int], level: Level | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The point at each pixel, float64 [P, n, h * w, 3] in game units, and bool [P, n, h * w]: whether it is known.

    It is on the ground for a top-down camera, else on the level, else a fixed way along the pixel's ray.
    """
    origins, rays = eyes(states, game.camera)[:, :, None], picture_points(size) @ ray_bases(states, game.camera).mT
    if game.camera.is_top_down:
        return origins + rays, np.ones(rays.shape[:-1], bool)
    depth = np.full(rays.shape[:-1], np.inf)
    if level:
        depth = level.cast(np.broadcast_to(origins, rays.shape).reshape(-1, 3), rays.reshape(-1, 3))[0]
        depth = depth.reshape(rays.shape[:-1])
    known = np.isfinite(depth)
    guess = UNKNOWN_DEPTH * game.body_or_person.height / np.linalg.norm(rays, axis=-1)
    return origins + rays * np.where(known, depth, guess)[..., None], known


def project(points: np.ndarray, states: States, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Where points [P or 1, n, K, 3] fall in each picture, and how far ahead they are (1 for a top-down camera).

    The first result is [P, n, K, 2]: shares of the picture from its top left, or NaN behind the camera.
    """
    offsets = points - eyes(states, camera)[:, :, None]
    if camera.is_top_down:
        offsets[..., 2] = -1
    local = offsets @ np.linalg.inv(ray_bases(states, camera).astype(np.float64)).mT
    depth = local[..., 2]
    return 0.5 + local[..., :2] * (0.5, -0.5) / np.where(depth > 1e-9, depth, np.nan)[..., None], depth


def in_picture(shares: np.ndarray) -> np.ndarray:
    """bool [...], from the first result of `project`."""
    return np.all((shares >= 0) & (shares < 1), axis=-1)


def is_unobstructed(points: np.ndarray, states: States, camera: Camera, level: Level | None) -> np.ndarray:
    """bool [P, n, K]: whether the level leaves each eye a line to points [P or 1, n, K, 3], which may lie on it."""
    origins, ends = np.broadcast_arrays(eyes(states, camera)[:, :, None], points)
    if level is None or camera.is_top_down:
        return np.ones(ends.shape[:-1], bool)
    return level.cast(origins.reshape(-1, 3), (ends - origins).reshape(-1, 3))[0].reshape(ends.shape[:-1]) > 0.99


def surfaces_seen(level: Level, states: States, camera: Camera, size: tuple[int, int]) -> np.ndarray:
    """int32 [P, n, h * w]: the triangle at each pixel, or -1."""
    points, origins = picture_points(size), eyes(states, camera).astype(np.float32)
    views = [
        level.first_triangles(origin.repeat(len(points), 0), (points @ bases.mT).reshape(-1, 3))
        for origin, bases in zip(origins, ray_bases(states, camera), strict=True)
    ]
    return np.stack(views).reshape(*states.yaw.shape, -1)


def surface_table(level: Level, metres_per_unit: float) -> np.ndarray:
    """float32 [triangles, 11], in metres: the normal, the plane's offset, two directions along it, and a number that
    triangles in the same plane share. So a wall looks the same however it is cut into triangles or ordered."""
    normal = level.normals.astype(np.float64)
    offset = (normal * level.triangles[:, 0]).sum(1) * metres_per_unit
    is_flat = abs(normal[:, 2:]) > 0.9
    along = np.cross(np.where(is_flat, (0, 1, 0), (0, 0, 1)), normal)
    along /= np.linalg.norm(along, axis=1, keepdims=True).clip(min=1e-9)
    plane = np.c_[16 * normal, 8 * offset].round().astype(np.int64) @ (7_919, 104_729, 1_299_709, 15_485_863) % 65_521
    return np.c_[normal, offset, along, np.cross(normal, along), plane].astype(np.float32)
