"""Each player's camera, as a matrix and as the numbers that the model reads. P is players and n is frames."""

import numpy as np

from multiplayer_wan.world.game import Camera
from multiplayer_wan.world.state import States

POSITION_SCALE = 32.0  # metres; brings positions to about the size of a rotation's entries


def view_axes(states: States) -> np.ndarray:
    """float64 [P, n, 3, 3]: the columns point right, up and backwards."""
    yaw, pitch = np.radians(states.yaw), np.radians(states.pitch)
    cos_yaw, sin_yaw, cos_pitch, sin_pitch = np.cos(yaw), np.sin(yaw), np.cos(pitch), np.sin(pitch)
    axes = np.stack(
        [
            *(sin_yaw, sin_pitch * cos_yaw, -cos_pitch * cos_yaw),
            *(-cos_yaw, sin_pitch * sin_yaw, -cos_pitch * sin_yaw),
            *(np.zeros_like(yaw), cos_pitch, sin_pitch),
        ],
        -1,
    ).reshape(*yaw.shape, 3, 3)
    axes[cos_pitch < 0, :, :2] *= -1  # past the vertical, the picture stays the right way up
    return axes


def eyes(states: States, camera: Camera) -> np.ndarray:
    """float64 [P, n, 3]: where each camera is, in game units. A top-down one is a unit above the ground, z = 0."""
    if camera.is_top_down:
        return states.position * (1, 1, 0) + (0, 0, 1)
    forwards, left, up = camera.offset
    sideways = complex(forwards, left) * np.exp(1j * np.radians(states.yaw))
    return states.position + np.stack([sideways.real, sideways.imag, states.eye_height + up], -1)


def camera_to_world(states: States, metres_per_unit: float, camera: Camera | None = None) -> np.ndarray:
    """float64 [P, n, 4, 4]: a camera at each eye, in metres, looking along its own -Z."""
    cameras = np.tile(np.eye(4), (*states.yaw.shape, 1, 1))
    cameras[..., :3, :3] = view_axes(states)
    cameras[..., :3, 3] = eyes(states, camera or Camera()) * metres_per_unit
    return cameras


def camera_features(cameras: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
    """float32 [P, n, 12]: the top three rows of each camera, relative to the 4x4 `origin` or else to the world."""
    relative = cameras if origin is None else np.linalg.inv(origin) @ cameras
    scaled = relative[..., :3, :] / (1, 1, 1, POSITION_SCALE)
    return scaled.reshape(*cameras.shape[:-2], 12).astype(np.float32)
