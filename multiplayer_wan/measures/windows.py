"""Where things of the world fall in the views, and their pixels. P is players, n is frames and N is windows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from multiplayer_wan.footage.video.fit import Size
from multiplayer_wan.world.cameras import view_axes
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.sight import in_picture, is_unobstructed, project
from multiplayer_wan.world.state import States

SIDE = 8  # samples along each side of a window
BATCH = 4096  # windows that are sampled at once
LEAST_PIXELS = 3  # along each side of a window that can be judged
BOX_MARGIN = 0.4  # widths. A box fills its footprint, and a window must show some ground too.
BILLBOARD_BREADTH = 1.5  # likewise for a body seen from the side


@dataclass(frozen=True, eq=False)
class Windows:
    """Parallelograms in the views, in pixels across and down. The arrays begin with [N], or with [P, n, K]."""

    view: np.ndarray
    frame: np.ndarray
    subject: np.ndarray  # which player or place
    centre: np.ndarray  # float32 [..., 2]; NaN if it is not shown
    axes: np.ndarray  # float32 [..., 2, 2]: from the centre to the middles of two sides
    depth: np.ndarray

    def __getitem__(self, index: np.ndarray | slice | tuple) -> Self:
        return type(self)(*(array[index] for array in vars(self).values()))

    def __len__(self) -> int:
        return len(self.view)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def reach(self) -> np.ndarray:
        """[..., 2]: half the size of the upright box around each."""
        return abs(self.axes[..., 0, :]) + abs(self.axes[..., 1, :])

    def batches(self) -> list[Self]:
        return [self[first : first + BATCH] for first in range(0, max(len(self), 1), BATCH)]

    def patches(self, frames: np.ndarray) -> np.ndarray:
        """float32 [N, SIDE * SIDE, 3], from uint8 [P, n, H, W, 3]."""
        steps = (2 * np.arange(SIDE, dtype=np.float32) + 1) / SIDE - 1
        grid = np.stack([steps.repeat(SIDE), np.tile(steps, SIDE)])
        across, down = (
            (self.centre[:, axis, None] + self.axes[..., axis] @ grid).astype(np.intp).clip(0, length - 1)
            for axis, length in enumerate(frames.shape[3:1:-1])
        )
        # As one item of three bytes, a pixel is gathered several times faster.
        pixels = (frames if frames.strides[-1] == 1 else frames.copy()).view("V3")[..., 0]
        gathered = pixels[self.view[:, None], self.frame[:, None], down, across]
        return gathered[..., None].view(np.uint8).astype(np.float32)

    def is_clear_of(self, bodies: "Windows", only_nearer: bool = False) -> np.ndarray:
        """bool [N]: whether none of `bodies` [P, n, K] reaches into the window."""
        at = self.view, self.frame
        gaps = abs(bodies.centre[at] - self.centre[:, None]) - bodies.reach[at] - self.reach[:, None]
        covers = (gaps[..., 0] < -0.5) & (gaps[..., 1] < -0.5)
        if only_nearer:
            covers &= bodies.depth[at] < self.depth[:, None] - 1e-6
        return ~covers.any(1)


@dataclass(frozen=True, eq=False)
class Cameras:
    """Everybody's camera through a rollout."""

    states: States
    game: Game
    size: Size
    level: Level | None

    def windows(self, centres: np.ndarray, sides: np.ndarray, exists: np.ndarray | bool = True) -> Windows:
        """[P, n, K], for parallelograms in the world: centres [P or 1, n, K, 3] and half sides [..., K, 2, 3]."""
        camera = self.game.camera
        shares, depth = project(centres, self.states, camera)
        ends = [project(centres + sides[..., side, :], self.states, camera)[0] - shares for side in (0, 1)]
        shown = exists & is_unobstructed(centres, self.states, camera, self.level)
        centre = np.where(shown[..., None], shares * self.size[::-1], np.nan).astype(np.float32)
        axes = (np.stack(ends, -2) * self.size[::-1]).astype(np.float32)
        view, frame, subject = np.broadcast_arrays(*np.indices(depth.shape, sparse=True))
        return Windows(view, frame, subject, centre, axes, depth)

    def bodies(self, frames_ago: int = 0) -> Windows:
        """[P, n, P]: where each view shows the place of each live player, as they stood so many frames before."""
        then = self.states[(np.arange(len(self.states)) - frames_ago).clip(0)]
        body, yaw = self.game.body_or_person, np.radians(then.yaw.T)[None]
        forwards = np.stack([np.cos(yaw), np.sin(yaw), np.zeros_like(yaw)], -1)
        length, width = np.array(body.footprint) / 2 + BOX_MARGIN * (body.width or 0)
        centres, sides = then.position.swapaxes(0, 1)[None], [forwards * length, np.cross(forwards, (0, 0, width))]
        if not self.game.camera.is_top_down:  # a billboard that faces the camera
            right, up = view_axes(self.states)[:, :, None, :, 0], np.array([0, 0, body.height / 2])
            breadth = np.hypot(*((side * right).sum(-1, keepdims=True) for side in sides))
            centres, sides = centres + up, list(np.broadcast_arrays(up, BILLBOARD_BREADTH * right * breadth))
        is_other = ~np.eye(self.states.players, dtype=bool)[:, None]
        return self.windows(centres, np.stack(sides, -2), then.alive.T & (is_other | self.game.camera.has_own_body))

    def can_judge(self, windows: Windows) -> np.ndarray:
        """Whether each is large enough, and in the picture but for its rim."""
        inner, sides = 0.75 * windows.reach, np.square(windows.axes[..., 0]) + np.square(windows.axes[..., 1])
        first, last = (in_picture((windows.centre + sign * inner) / self.size[::-1]) for sign in (-1, 1))
        return first & last & (np.minimum(sides[..., 0], sides[..., 1]) >= (LEAST_PIXELS / 2) ** 2)
