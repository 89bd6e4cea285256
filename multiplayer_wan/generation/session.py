"""One world, stepped chunk by chunk in constant memory. P is players, V those watched and n the frames of a chunk."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from multiplayer_wan.checkpoint.checkpoint import Checkpoint
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.video.fit import fit_frames
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.generation.renderer import Renderer, Sampling
from multiplayer_wan.model.conditioning import Conditioner, shown
from multiplayer_wan.world.game import MAX_PLAYERS
from multiplayer_wan.world.state import Actions, States


@dataclass(frozen=True, eq=False)
class Views:
    frames: np.ndarray  # uint8 RGB [V, n, H, W, 3]
    membership: np.ndarray  # bool [n, slots, P]: who was in which group
    players: tuple[int, ...]  # whose the V views are


class Session:
    """Starts from a scene's frames, if it has any. Its future is whatever `step` is given."""

    def __init__(
        self,
        model: Checkpoint,
        scene: Scene,
        sampling: Sampling,
        expected_frames: int | None = None,
        watched: Sequence[int] | None = None,
    ) -> None:
        config = self._config = model.config
        self._players, self._game = len(scene.frames), scene.game
        if not 1 <= self._players <= MAX_PLAYERS:
            raise InputError(f"the scene has {self._players} players; the limit is 1 to {MAX_PLAYERS}")
        self._conditioner = Conditioner(config, model.game, scene.game, scene.lead_in, colours=scene.colours)
        self.level = scene.level or model.level  # may be replaced between steps

        self._last_shown = np.zeros((self._players, *config.size, 3), np.uint8)
        given = self._last_shown[:, None][:, :0]
        if count := scene.frames.shape[1]:
            whole = count - (count - 1) % config.time_stride
            given = np.stack([fit_frames(view[:whole], config.size) for view in scene.frames])
            self._last_shown[:] = given[:, 0]
        views = self._views(range(self._players) if watched is None else watched)
        self._renderer = Renderer(model, sampling, scene.captions, given, views, expected_frames)

    @property
    def frames(self) -> slice:
        """The video frames that the next step makes, and whose states it takes."""
        return self._conditioner.video_frames(self._config.chunk)

    @property
    def action_rows(self) -> slice:
        """The action rows that the next step takes. Rows past its last frame may be left out where a clip ends."""
        return self._conditioner.action_rows(self._config.chunk)

    def watch(self, players: Sequence[int]) -> None:
        """Draw only these players' views from now on. The others are still seen in them, and still grouped."""
        self._renderer.watch(self._views(players))

    def prompt(self, caption: str) -> None:
        """Give every view a new caption from now on."""
        if not self._config.text_dim:
            raise InputError("this checkpoint takes no text")
        self._renderer.prompt([caption] * self._players)

    def step(self, actions: Actions, states: States) -> Views:
        """Generate the next chunk of every watched view."""
        return self.submit(actions, states)()

    def submit(self, actions: Actions, states: States) -> Callable[[], Views]:
        """A step that does not wait for the GPU. Call each result once, in order, to get its views."""
        self._check(actions, states)
        views, is_shown = self._renderer.views, shown(self._config, states)
        controls, membership = self._conditioner.advance(actions, states, self.level, drawn=views)
        pictures = self._renderer.draw(controls)
        return lambda: Views(self._dim_hidden(pictures.wait(), views, is_shown), membership, views)

    def check_actions(self, actions: Actions, fewest: int) -> None:
        rows, game = self.action_rows, self._game
        shapes = [(self._players, len(actions), len(names)) for names in (game.buttons, game.axes)]
        if [actions.buttons.shape, actions.axes.shape] != shapes:
            raise InputError(f"actions must have the shapes {shapes[0]} for buttons and {shapes[1]} for axes")
        if not fewest <= len(actions) <= rows.stop - rows.start:
            raise InputError(f"this step takes the action rows {rows.start}:{rows.stop}, not {len(actions)} of them")
        _refuse_non_finite(actions)

    def _check(self, actions: Actions, states: States) -> None:
        frames, rows = self.frames, self.action_rows
        if states.yaw.shape != (self._players, frames.stop - frames.start):
            raise InputError(f"this step takes the states of {self._players} players at {frames.start}:{frames.stop}")
        _refuse_non_finite(states)
        self.check_actions(actions, rows.stop - rows.start - self._config.action_lookahead)

    def _views(self, players: Sequence[int]) -> tuple[int, ...]:
        if len(set(players) & set(range(self._players))) < len(players):
            raise InputError(f"watch players from 0 to {self._players - 1}, each once, not {list(players)}")
        return tuple(map(int, players))

    def _dim_hidden(self, frames: np.ndarray, players: tuple[int, ...], is_shown: np.ndarray) -> np.ndarray:
        """A player who is out of the world keeps its last picture, darkened."""
        for view, player in zip(frames, players, strict=True):
            last = self._last_shown[player]
            for frame, visible in zip(view, is_shown[player], strict=True):
                if visible:
                    last = frame
                else:
                    np.right_shift(last, 1, out=frame)
            self._last_shown[player] = last
        return frames


def in_turn(submitted: Iterable[Callable[[], Views]], device: torch.device) -> Iterator[Views]:
    """A GPU is kept a step ahead, so that it never waits for the host or for whoever takes the views."""
    waiting: deque[Callable[[], Views]] = deque()
    for result in submitted:
        waiting.append(result)
        if len(waiting) > (device.type == "cuda"):
            yield waiting.popleft()()
    yield from (result() for result in waiting)


def _refuse_non_finite(timeline: Actions | States) -> None:
    for name, values in vars(timeline).items():
        if not np.isfinite(values).all():
            raise InputError(f"{name} holds NaN or infinity")
