"""The public face of the library."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from multiplayer_wan.checkpoint.checkpoint import Checkpoint
from multiplayer_wan.checkpoint.scene import scene_colours
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.images import Picture
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.footage.sound import sample_at
from multiplayer_wan.generation.arrays import scene_of_arrays
from multiplayer_wan.generation.clip import Clip
from multiplayer_wan.generation.options import Sampling
from multiplayer_wan.generation.output import write_videos
from multiplayer_wan.generation.overlap import in_turn
from multiplayer_wan.generation.scenes import cut, read_scenes
from multiplayer_wan.generation.session import Session, Views
from multiplayer_wan.generation.world import World, with_predicted_poses
from multiplayer_wan.world.state import Actions
from multiplayer_wan.world.world_state import WorldState

Source = Scene | str | Path
Poses = Literal["recorded", "predicted"] | None


class WorldModel(Checkpoint):
    """A scene is a `Scene`, an episode folder or a one-case `inputs.csv`; `options` are the fields of `Sampling`.

    `poses` are the scene's own or the simulator's; by default the scene's, if it records any for its future.
    """

    def __call__(
        self,
        images: Sequence[Picture] | np.ndarray,
        actions: Mapping[str, ArrayLike] | None = None,
        poses: ArrayLike | None = None,
        prompt: str | Sequence[str] | None = None,
        *,
        colours: Sequence[str] | None = None,
        return_latents: bool = False,
        callback: Callable[[int, int], object] | None = None,
        **options: Any,
    ) -> Clip:
        """The n frames that follow each player's picture: an array, a PIL image or a path.

        `actions` maps a button's or axis's name to [players, n]; the others are idle. `poses` are [players, n + 1, 5],
        as x, y, z, yaw, pitch; given only the first, the simulator predicts the rest. After each chunk, `callback` is
        told how many frames are done, and how many there are.
        """
        sampling, caption = Sampling.parse(options, "options"), self.game.caption if prompt is None else prompt
        self._check_prompt(prompt)
        if poses is None and self.config.needs_poses:
            raise InputError("poses: the model must know where each picture was taken; give at least [players, 1, 5]")
        scene = scene_of_arrays(
            self.game, self.config.size, images, {} if actions is None else actions, poses, caption, colours
        )
        scene = replace(scene, colours=scene.colours or self._usual_colours(len(images)))
        scene, chunks, done = self._posed(scene, None, sampling.seed), [], 0
        for views in self._follow(scene, sampling):
            chunks.append(views if return_latents else replace(views, latents=None))
            done += len(views.membership)
            if callback:
                callback(done, len(scene.states))
        kept = [one.latents.cpu() for one in chunks if one.latents is not None]
        heard = [one.sound for one in chunks if one.sound is not None]
        return Clip(
            np.concatenate([one.frames for one in chunks], 1),
            torch.cat(kept, 2)[:, :, : self.config.latent_frames(len(scene.states))] if kept else None,
            np.concatenate([one.membership for one in chunks]),
            scene,
            np.concatenate(heard, 1) if heard else None,
        )

    def generate(
        self,
        scene: Source,
        out: str | Path,
        *,
        frames: int | None = None,
        poses: Poses = None,
        prompt: str | None = None,
        **options: Any,
    ) -> list[Path]:
        """Write `player=00.mp4`, ... and `grid.mp4` into the folder `out`, and return their paths."""
        sampling = Sampling.parse(options, "options")
        scene = self._posed(self._scene(scene, frames, prompt), poses, sampling.seed)
        chunks = self._follow(scene, sampling)
        if sampling.shared and torch.distributed.is_initialized() and torch.distributed.get_rank():
            deque(chunks, maxlen=0)  # the first process writes for all
            return []
        return write_videos(chunks, scene, self.size, Path(out))

    def stream(
        self,
        scene: Source,
        *,
        frames: int | None = None,
        poses: Poses = None,
        prompt: str | None = None,
        **options: Any,
    ) -> Iterator[Views]:
        """Every view of the scene, one chunk at a time."""
        sampling = Sampling.parse(options, "options")
        return self._follow(self._posed(self._scene(scene, frames, prompt), poses, sampling.seed), sampling)

    def session(self, scene: Source, *, watched: Sequence[int] | None = None, **options: Any) -> Session:
        """A world to step by hand with actions and poses, for as long as you like."""
        return Session(self, self._scene(scene), Sampling.parse(options, "options"), watched=watched)

    def world(
        self,
        state: WorldState | int = 4,
        colours: Sequence[str] | None = None,
        *,
        watched: Sequence[int] | None = None,
        **options: Any,
    ) -> World:
        """A world to step with actions alone, from a state or from so many freshly spawned players."""
        worn = tuple(colours or ()) or self._usual_colours(state if isinstance(state, int) else state.players)
        return World(self, state, worn, Sampling.parse(options, "options"), watched)

    def _usual_colours(self, players: int) -> tuple[str, ...] | None:
        return tuple(islice(cycle(self._own_colours), players)) or None

    @cached_property
    def _own_colours(self) -> tuple[str, ...]:
        """The geometry adapter tells players apart by colour, and knows only the colours of its game."""
        return scene_colours(self.folder) if self.folder and self.config.geometry else ()

    def _follow(self, scene: Scene, sampling: Sampling) -> Iterator[Views]:
        config, length = self.config, len(scene.states)
        session = Session(self, scene, sampling, length)
        # The last row leads past the last frame. If the scene ends inside a chunk, everybody stands still to fill it.
        chunks = -(-config.latent_frames(length) // config.chunk)
        idle = config.video_frames(chunks * config.chunk) - length
        actions = scene.actions[: length - 1].followed_by(Actions.idle(scene.game, len(scene.frames), idle))
        states = scene.states[np.minimum(np.arange(length + idle), length - 1)]
        steps = (session.submit(actions[session.action_rows], states[session.frames]) for _ in range(chunks))
        end, fps = length, scene.game.fps
        for views in in_turn(steps, self.transformer.device):
            samples = sample_at(end, fps) - sample_at(end - length, fps)
            sound = None if views.sound is None else views.sound[:, :samples]
            yield replace(views, frames=views.frames[:, :length], membership=views.membership[:length], sound=sound)
            length -= len(views.membership)

    def _posed(self, scene: Scene, poses: Poses, seed: int) -> Scene:
        if poses not in (None, "recorded", "predicted"):
            raise InputError(f"poses must be 'recorded' or 'predicted', not {poses!r}")
        has_future = len(scene.states) >= len(scene.actions) and (scene.states.has_poses or not self.config.needs_poses)
        if poses == "predicted" or (poses is None and not has_future and self.simulator):
            return with_predicted_poses(self, scene, seed)
        if not has_future:
            raise InputError("the scene records no poses for its future; predicting them needs a simulator")
        return scene

    def _scene(self, source: Source, frames: int | None = None, prompt: str | None = None) -> Scene:
        if isinstance(source, Scene):
            scene = source if frames is None else cut(source, frames)
        else:
            scene, *others = read_scenes(source, self.config.size, frames=frames, fps=self.game.fps).values()
            if others:
                raise InputError(f"{source}: holds {1 + len(others)} cases; pick one from read_scenes(path)")
        self._check_prompt(prompt)
        return scene if prompt is None else replace(scene, captions=(prompt,) * len(scene.frames))

    def _check_prompt(self, prompt: object) -> None:
        if prompt and not self.config.text_dim:
            raise InputError("prompt: this checkpoint takes no text")
