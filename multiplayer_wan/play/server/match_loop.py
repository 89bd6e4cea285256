"""Keeps a room's matches to the game's clock: gathers inputs, has each chunk drawn off the loop, and paces it out."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import Field

from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.generation.memory import check_fit
from multiplayer_wan.generation.options import Sampling
from multiplayer_wan.generation.world import simulator_of
from multiplayer_wan.generation.world_model import WorldModel
from multiplayer_wan.play.bots import load_bots
from multiplayer_wan.play.server.broadcast import Broadcast
from multiplayer_wan.play.server.live_match import LiveMatch, Row
from multiplayer_wan.play.server.match import Lineup, Occupant
from multiplayer_wan.play.server.protocol import MAX_SEATS
from multiplayer_wan.play.server.recording import draw_missing, prepare_dataset
from multiplayer_wan.play.server.room import Room
from multiplayer_wan.settings import Settings

Result = TypeVar("Result")
CATCH_UP_SECONDS = 0.25  # a longer hold-up is lost time, and is not made up by running fast
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
logger = logging.getLogger(__name__)


class Rules(Settings):
    seats: int = Field(default=8, ge=1, le=MAX_SEATS)
    people: int = Field(default=MAX_SEATS, ge=1)  # the most, however many seats there are
    minutes: float = Field(default=5, gt=0, le=360)
    bots: bool = True
    policy: str | None = None
    record: Path | None = None
    sampling: Sampling = Sampling()


def _shield_children() -> None:
    """Ctrl-C reaches a terminal's whole process group. The video encoders that this thread starts must outlive it."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


class MatchLoop:
    """Runs one match after another, and between them finishes the recordings."""

    def __init__(self, model: WorldModel, rules: Rules, host_key: str | None) -> None:
        self._model, self._rules, self._fps = model, rules, model.game.fps
        self._config = simulator_of(model).config
        self._frames = max(1, round(rules.minutes * 60 * self._fps))
        self._bots = load_bots(model, rules.policy, rules.sampling.seed)
        if rules.record:
            prepare_dataset(rules.record, model)
        prompt = model.game.caption if model.config.text_dim else None
        self.room = Room(model.game, rules.seats, min(rules.people, rules.seats), rules.bots, host_key, prompt)
        self.unfinished: list[Path] = []  # saved matches that still lack some views
        self._thread = ThreadPoolExecutor(1, "inference", _shield_children)
        self._match: LiveMatch | None = None
        self._drawing: Generator[int, None, None] | None = None
        self._matches = 0

    def warm_up(self) -> None:
        """So that a checkpoint that cannot be played fails now, and the first match starts without a stutter."""
        try:  # a full room, and with guidance if the host could bring it in by giving a caption later
            check_fit(self._model, self.room.capacity, self._rules.sampling.guides(self._model.config))
        except InputError as error:
            raise InputError(f"{error}. Each person is a view; --people sets how many may join") from None
        lineup = (Occupant("", is_bot=True),) * self._rules.seats
        bots = load_bots(self._model, self._rules.policy)

        def rehearse() -> None:
            match = LiveMatch(self._model, lineup, [0], bots, self.room.prompt or "", self._rules.sampling)
            for _ in range(2):
                match.step(lineup, [0], [self._row()] * match.rows_needed, self.room.prompt or "")

        self._thread.submit(rehearse).result()

    async def run(self) -> None:
        room = self.room
        while True:
            while self.unfinished and not room.wants_match.is_set():
                await self._off_loop(self._draw_saved)
            await room.wants_match.wait()
            room.ranking = None
            room.enter("starting")
            match = await self._off_loop(self._open, room.lineup, room.watched)
            room.enter("playing")
            await self._play(match)
            room.wants_match.clear()
            room.ranking = match.last.ranking()
            room.enter("waiting")
            for member in room.members:
                if member.connection:
                    member.connection.show(None)
            del match
            await self._off_loop(self._save)

    def close(self) -> None:
        """Saves the match that is running, once its step is done."""
        with self._thread:
            self._thread.submit(self._save).result()

    async def _play(self, match: LiveMatch) -> None:
        """Inputs are read once a frame, also while the chunk before is being drawn."""
        room, period = self.room, 1 / self._fps
        people, spectators = (Broadcast(room, self._config, self._fps, self._frames, flag) for flag in (False, True))

        async def draw(rows: list[Row], next_due: float) -> None:
            began = time.monotonic()
            frames = await self._off_loop(match.step, room.lineup, room.watched, rows, room.prompt or "")
            spacing = max(period, (time.monotonic() - began) / len(frames))
            people.send(frames, spacing)
            if room.spectators:
                followed = [member.follows for member in room.spectators if member.follows is not None]
                spectators.send(await self._off_loop(match.with_others, frames, followed, next_due), spacing)

        rows: list[Row] = []
        needed, due = match.rows_needed, time.monotonic()
        people.send(match.opening, period)
        drawing = asyncio.create_task(asyncio.sleep(0))
        try:
            while True:
                due = max(due + period, time.monotonic() - CATCH_UP_SECONDS)
                await asyncio.sleep(due - time.monotonic())
                if len(rows) + 1 == needed:
                    await drawing
                    if match.last.frame + 1 >= self._frames or not room.wants_match.is_set():
                        return
                rows.append(self._row())
                if len(rows) == needed:
                    drawing, rows = asyncio.create_task(draw(rows, due + needed * period)), []
        finally:
            drawing.cancel()
            people.stop()
            spectators.stop()

    def _row(self) -> Row:
        game, seats = self._model.game, self._rules.seats
        inputs, numbers = np.zeros((seats, len(game.buttons) + len(game.axes)), np.float32), [0] * seats
        for seat, member in self.room.people.items():
            inputs[seat], numbers[seat] = member.hands.row(), member.hands.number
        return inputs, numbers

    async def _off_loop(self, work: Callable[..., Result], *arguments: object) -> Result:
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    # The rest runs on the inference thread.

    def _open(self, lineup: Lineup, watched: list[int]) -> LiveMatch:
        self._stop_drawing()
        rules, sampling = self._rules, self._rules.sampling
        sampling, self._matches = sampling.replace(seed=(sampling.seed + self._matches) % 2**63), self._matches + 1
        dataset = rules.record if any(lineup) else None
        self._match = LiveMatch(self._model, lineup, watched, self._bots, self.room.prompt or "", sampling, dataset)
        return self._match

    def _save(self) -> None:
        self._stop_drawing()
        match, self._match = self._match, None
        if match and (episode := match.close()):
            logger.info("Saved %s", episode)
            self.unfinished.append(episode)

    def _draw_saved(self) -> None:
        self._drawing = self._drawing or draw_missing(self._model, self.unfinished[0], self._rules.sampling)
        try:
            if next(self._drawing, None) is not None:
                return
        except (MpwanError, OSError) as error:  # as when its owner has moved it; that must not end the evening
            logger.warning("Could not finish %s: %s", self.unfinished[0], error)
        self._drawing = None
        self.unfinished.pop(0)

    def _stop_drawing(self) -> None:
        if self._drawing:
            self._drawing.close()
            self._drawing = None
