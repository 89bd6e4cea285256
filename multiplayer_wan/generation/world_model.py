"""The public face of the library."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from multiplayer_wan.checkpoint.checkpoint import Checkpoint
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.generation.output import write_videos
from multiplayer_wan.generation.scenes import cut, read_scenes
from multiplayer_wan.generation.session import Sampling, Session, Views
from multiplayer_wan.world.state import Actions


class WorldModel(Checkpoint):
    """A scene is a `Scene`, an episode folder or a one-case `inputs.csv`; `options` are the fields of `Sampling`."""

    def session(self, scene: Scene | str | Path, **options: Any) -> Session:
        """A world to step by hand, for as long as you like."""
        return Session(self, self._scene(scene, None), Sampling.parse(options, "options"))

    def stream(self, scene: Scene | str | Path, *, frames: int | None = None, **options: Any) -> Iterator[Views]:
        """Every view of the scene, following its recorded actions and poses, one chunk at a time."""
        scene = self._scene(scene, frames)
        length, stride = len(scene.states), self.config.time_stride
        session = Session(self, scene, Sampling.parse(options, "options"), length)
        # The last row leads past the last frame. If the scene ends inside a chunk, everybody stands still to fill it.
        chunks = -(-self.config.latent_frames(length) // self.config.chunk)
        idle = (chunks * self.config.chunk - 1) * stride - (length - 1)
        actions = Actions(
            *(np.pad(rows[:, : length - 1], ((0, 0), (0, idle), (0, 0))) for rows in vars(scene.actions).values())
        )
        states = scene.states[np.minimum(np.arange(length + idle), length - 1)]
        for _ in range(chunks):
            left = length - session.frames.start
            views = session.step(actions[session.action_rows], states[session.frames])
            yield replace(views, frames=views.frames[:, :left], membership=views.membership[:left])

    def generate(
        self, scene: Scene | str | Path, out: str | Path, *, frames: int | None = None, **options: Any
    ) -> list[Path]:
        """Write `player=00.mp4`, ... and `grid.mp4` into the folder `out`, and return their paths."""
        scene = self._scene(scene, frames)
        return write_videos(self.stream(scene, **options), scene, self.config.size, Path(out))

    def _scene(self, scene: Scene | str | Path, frames: int | None) -> Scene:
        if isinstance(scene, Scene):
            return scene if frames is None else cut(scene, frames)
        first, *others = read_scenes(scene, self.config.size, frames=frames).values()
        if others:
            raise InputError(f"{scene}: holds {1 + len(others)} cases; pick one from read_scenes(path)")
        return first
