"""Keeps a match as an episode, with the views that people saw."""

import errno
import secrets
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt

from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.footage.episode_writer import refuse_other_game, write_episode
from multiplayer_wan.footage.ticks import POSE
from multiplayer_wan.footage.video import VideoWriter
from multiplayer_wan.generation.session import Views
from multiplayer_wan.generation.world import simulated_game, simulator_of
from multiplayer_wan.generation.world_model import WorldModel
from multiplayer_wan.play.server.match import Moment
from multiplayer_wan.play.server.traits import Column, columns, suits
from multiplayer_wan.settings import Settings, read_json
from multiplayer_wan.world.entities import Entities
from multiplayer_wan.world.files import write_whole
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level

NOTES, LEVEL = "match.json", "level.ply"
STATE_COLUMNS = (*POSE, "eye_height", "health", "score", "alive", "present")
RESERVE_BYTES = 2**18  # held on the disk from the start, so that a match can be saved when nothing else is free
Value = TypeVar("Value")
Caption = Annotated[str, Field(max_length=10_000)]  # a game's own may be longer than a host's prompt


class Standing(NamedTuple):
    name: Caption
    kills: Annotated[int, Field(ge=0, le=10**6)]
    deaths: Annotated[int, Field(ge=0, le=10**6)]


class Notes(Settings):
    """What an episode's logs have no column for."""

    ranking: list[dict[str, Any]]
    prompts: dict[NonNegativeInt, Caption]  # by the frame from which each holds
    undrawn: dict[NonNegativeInt, NonNegativeInt]  # for each player whose video is unfinished, the frames that it has
    # For each player, who sat there and their score, by the frame from which each holds.
    standings: dict[NonNegativeInt, dict[NonNegativeInt, Standing | None]] = Field(default_factory=dict)
    columns: tuple[Column, ...] = Field(default=("kills", "deaths"), max_length=3)  # of the game's scoreboard

    @classmethod
    def load(cls, episode: Path) -> Self:
        if not (episode / NOTES).is_file():
            raise InputError(f"{episode}: has no {NOTES}, so it is not a match that `mpwan serve --record` saved")
        return cls.parse(read_json(episode / NOTES), episode / NOTES)

    def prompt_at(self, frame: int) -> str:
        return self.prompts.get(max((first for first in self.prompts if first <= frame), default=0), "")

    def save(self, episode: Path) -> None:
        write_whole(episode / NOTES, self.model_dump_json(indent=2).encode() + b"\n")


def prepare_dataset(dataset: Path, model: WorldModel) -> Game:
    """The dataset's game. Whatever would keep a match from being saved there is found now, before it is played."""
    game = model.game.replace(level=LEVEL if model.level else None)
    refuse_other_game(dataset, game)
    try:
        dataset.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=dataset).close()
    except OSError as error:
        raise InputError(f"{dataset}: cannot record to this folder: {error.strerror}") from None
    if model.level and not (dataset / LEVEL).exists():
        model.level.save(dataset / LEVEL)
    elif model.level and not np.array_equal(Level.load(dataset / LEVEL).triangles, model.level.triangles):
        raise InputError(f"{dataset / LEVEL}: is another level than the checkpoint's; choose another folder")
    return game


class Recording:
    """Streams to disk. A view is kept as it was seen for as long as it is drawn without a break."""

    def __init__(self, dataset: Path, model: WorldModel, watched: Sequence[int]) -> None:
        self._game, self._size = prepare_dataset(dataset, model), model.size
        self._suits, self._columns = suits(model), columns(simulator_of(model).config)
        self._kinds = simulated_game(model, model.game).entity_names
        self._folder = dataset / f"match-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self._last: Moment | None = None
        self._prompts: dict[int, str] = {}
        self._standings: dict[int, dict[int, Standing | None]] = defaultdict(dict)  # by seat
        with ExitStack() as files:
            self._episode = files.enter_context(write_episode(dataset, self._folder.name, self._game))
            self._log = files.enter_context(tempfile.TemporaryFile(dir=dataset, buffering=0))
            self._append(bytes(RESERVE_BYTES))
            self._encoders = {seat: files.enter_context(ExitStack()) for seat in watched}
            self._videos = {
                seat: encoder.enter_context(VideoWriter(self._episode.video_path(seat), self._game.fps))
                for seat, encoder in self._encoders.items()
            }
            self._files = files.pop_all()

    def add(self, moments: Sequence[Moment], views: Views, prompt: str) -> None:
        """`views` shows the last of the moments. After an error, what came before can still be saved."""
        for moment in moments:
            state = moment.state
            values = [state.position, *(getattr(state, name) for name in STATE_COLUMNS[3:]), moment.inputs]
            self._append(np.append(np.column_stack(values), state.entities).astype(np.float32).tobytes())
            _note(self._prompts, moment.frame, prompt)
            for seat, who in enumerate(moment.lineup):
                standing = Standing(who.name, int(moment.kills[seat]), int(moment.deaths[seat])) if who else None
                _note(self._standings[seat], moment.frame, standing)
            self._last = moment
        for view, (seat, frames) in enumerate(zip(views.players, views.frames, strict=True)):
            if seat in self._videos and self._videos[seat].frames_written == moments[-len(frames)].frame:
                self._videos[seat].write(frames, None if views.sound is None else views.sound[view])
        # An encoder that meets a full disk loses its whole video, so stop while there is room for what each holds back.
        held_back = len(self._videos) * (RESERVE_BYTES + 4 * self._size[0] * self._size[1])
        if views.sound is not None:  # which is added to a copy of each video in turn
            held_back += 2 * max((video.bytes_written for video in self._videos.values()), default=0)
        if shutil.disk_usage(self._folder.parent).free < held_back:
            raise _disk_full()

    def _append(self, data: bytes) -> None:
        if self._log.write(data) < len(data):
            raise _disk_full()

    def _closed_video(self, seat: int) -> int:
        """Its frames. One that cannot be finished has none, and is drawn again from the log."""
        with suppress(MpwanError, OSError):
            self._encoders[seat].close()
            return self._videos[seat].frames_written
        return 0

    def save(self) -> Path:
        """Needs no model, and so takes a moment. A view that was never drawn has one black frame for now."""
        with self._files:
            if not (last := self._last):
                raise _disk_full()
            game, frames, (seats, width) = self._game, last.frame + 1, last.inputs.shape
            things, cells = last.state.entities, seats * (len(STATE_COLUMNS) + width)
            self._log.seek(RESERVE_BYTES)
            rows = np.fromfile(self._log, np.float32, frames * (cells + things.size)).reshape(frames, -1)
            log, entities = rows[:, :cells].reshape(frames, seats, -1), rows[:, cells:].reshape(frames, *things.shape)
            self._log.close()  # which makes room for all that follows
            kept = {seat: self._closed_video(seat) for seat in self._videos}
            inputs = log[..., len(STATE_COLUMNS) :]
            inputs[:-1], inputs[-1] = inputs[1:], 0  # a row of a log leads away from its frame
            types = dict.fromkeys(game.buttons, "int8") | {"alive": "bool", "present": "bool"}
            undrawn, standings, black = {}, {}, None
            lengths = video_lengths(log[..., STATE_COLUMNS.index("present")].T > 0)
            taken = sorted({*np.flatnonzero(lengths).tolist(), *self._videos})
            if things.size:
                known = Entities(entities).renamed(self._kinds, game.entity_names)
                self._episode.write_entities(known.of_players(taken), game)
            for player, seat in enumerate(taken):
                standings[player] = self._standings[seat]
                ticks = pd.DataFrame(log[:, seat], columns=[*STATE_COLUMNS, *game.buttons, *game.axes]).astype(types)
                ticks.insert(0, "t", np.arange(frames) / game.fps)
                self._episode.write_ticks(seat, ticks.assign(colour=self._suits[seat]))
                if (drawn := kept.get(seat, 0)) < lengths[seat]:
                    undrawn[player] = drawn
                if not drawn and black:
                    shutil.copyfile(black, self._episode.video_path(seat))
                elif not drawn:
                    with VideoWriter(black := self._episode.video_path(seat), game.fps) as video:
                        video.write(np.zeros((1, *self._size, 3), np.uint8))
            notes = Notes(ranking=last.ranking(self._columns), prompts=self._prompts, undrawn=undrawn)
            notes.replace(standings=standings, columns=self._columns).save(self._episode.folder)
        return self._folder


def video_lengths(present: np.ndarray) -> np.ndarray:
    """int [P] from bool [P, frames]. A video ends when its player leaves for good."""
    return (present * np.arange(1, present.shape[1] + 1)).max(1)


def _note(changes: dict[int, Value], frame: int, value: Value) -> None:
    if next(reversed(changes.values()), None) != value:
        changes[frame] = value


def _disk_full() -> OSError:
    return OSError(errno.ENOSPC, "the disk is full")
