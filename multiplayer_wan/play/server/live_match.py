"""A match with its pictures and its recording. Everything here blocks, and runs on the one inference thread."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from multiplayer_wan.generation.options import Sampling
from multiplayer_wan.generation.session import Views
from multiplayer_wan.generation.world_model import WorldModel
from multiplayer_wan.play.bots import Bots
from multiplayer_wan.play.server.match import Lineup, Match, Moment
from multiplayer_wan.play.server.recording import Recording
from multiplayer_wan.play.server.spectator_views import SpectatorViews
from multiplayer_wan.play.server.view_renderer import ViewRenderer, jpeg, length

Row = tuple[np.ndarray, Sequence[int]]  # the people's inputs [seats, columns], and their messages' numbers


@dataclass(frozen=True, eq=False)
class Frame:
    moment: Moment
    groups: list[list[int]]  # the seats in each slot
    pictures: dict[int, bytes]  # JPEG, by seat


class LiveMatch:
    """Steps a match by a chunk, draws the people's views and then the spectators', and records it."""

    def __init__(
        self,
        model: WorldModel,
        lineup: Lineup,
        watched: Sequence[int],
        bots: Bots,
        prompt: str,
        sampling: Sampling,
        dataset: Path | None = None,
    ) -> None:
        """Draws the first chunk, `opening`, in which nobody moves."""
        self._match, self._prompt = Match(model, lineup, bots, sampling.seed), prompt
        start = self._match.now
        self._spectators = SpectatorViews(model, start, prompt, sampling)
        self._renderer = ViewRenderer(model, start, prompt, watched, sampling.replace(background=True))
        self._watched = watched
        self._ahead, self._recording = [start], None
        moments, views = self._draw(lineup, watched, [(start.inputs, start.numbers)] * self.rows_needed)
        self.opening = _frames(moments, views)
        if dataset:
            self._recording = Recording(dataset, model, watched)
            self._recording.add(moments, views, prompt)

    @property
    def rows_needed(self) -> int:
        return length(self._renderer.session.action_rows)

    def step(self, lineup: Lineup, watched: Sequence[int], rows: Sequence[Row], prompt: str) -> list[Frame]:
        if prompt != self._prompt or watched != self._watched:
            self._spectators.session.watch([])  # the people have first call on the device's memory
        if prompt != self._prompt:
            for session in (self._renderer.session, self._spectators.session):
                session.prompt(prompt)
        self._prompt, self._watched, began = prompt, watched, time.monotonic()
        moments, views = self._draw(lineup, watched, rows)
        self._unit = (time.monotonic() - began) / (len(watched) + 1) if watched else 0.0
        if self._recording:
            self._recording.add(moments, views, prompt)
        return _frames(moments, views)

    def with_others(self, frames: list[Frame], followed: Sequence[int], due: float) -> list[Frame]:
        """The last step's frames, with as many of their missing views as there is time for."""
        last, moments = frames[-1], [frame.moment for frame in frames]
        seats = [seat for seat in np.flatnonzero(last.moment.state.alive).tolist() if seat not in last.pictures]
        if not (views := self._spectators.draw(seats, followed, moments, due, self._unit)):
            return frames
        skipped = len(frames) - len(views.membership)
        others = zip(frames[skipped:], _frames(moments[skipped:], views), strict=True)
        return frames[:skipped] + [replace(frame, pictures=frame.pictures | more.pictures) for frame, more in others]

    def close(self) -> Path | None:
        """The episode, if the match was recorded."""
        recording, self._recording = self._recording, None
        return recording.save() if recording else None

    def _draw(self, lineup: Lineup, watched: Sequence[int], rows: Sequence[Row]) -> tuple[list[Moment], Views]:
        acted = [self._match.advance(lineup, *row) for row in rows]
        waiting, count = self._ahead + acted, length(self._renderer.session.frames)
        shown, self._ahead = waiting[:count], waiting[count:]
        self.last = shown[-1]
        return shown, self._renderer.draw(watched, acted, shown)


def _frames(moments: Sequence[Moment], views: Views) -> list[Frame]:
    return [
        Frame(
            moment,
            [np.flatnonzero(group).tolist() for group in membership],
            dict(zip(views.players, map(jpeg, pictures), strict=True)),
        )
        for moment, membership, pictures in zip(moments, views.membership, views.frames.swapaxes(0, 1), strict=True)
    ]
