"""Keeps a match as an episode. The views that nobody watched were never drawn, so they are drawn afterwards."""

import secrets
import shutil
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from tqdm import tqdm

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.episode_writer import refuse_other_game, write_episode
from multiplayer_wan.footage.ticks import POSE
from multiplayer_wan.footage.video import VideoReader, VideoWriter
from multiplayer_wan.generation.options import Sampling
from multiplayer_wan.generation.session import Views
from multiplayer_wan.generation.world import blank_session
from multiplayer_wan.generation.world_model import WorldModel
from multiplayer_wan.play.server.match import SUITS, Moment
from multiplayer_wan.settings import Settings, read_json
from multiplayer_wan.world.files import write_whole
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level

NOTES, LEVEL = "match.json", "level.ply"
STATE_COLUMNS = (*POSE, "eye_height", "health", "score", "alive", "present")
VIEWS_AT_ONCE = 4


class Notes(Settings):
    """What an episode's logs have no column for."""

    ranking: list[dict[str, Any]]
    prompts: dict[int, str]  # by the frame from which each holds
    undrawn: dict[int, int]  # for each player whose video is unfinished, the frames that it has

    @classmethod
    def load(cls, episode: Path) -> Self:
        if not (episode / NOTES).is_file():
            raise InputError(f"{episode}: has no {NOTES}, so it is not a match that `mpwan serve --record` saved")
        return cls.parse(read_json(episode / NOTES), episode / NOTES)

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
        self._game, self._size, self._files = prepare_dataset(dataset, model), model.config.size, ExitStack()
        self._folder = dataset / f"match-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self._episode = self._files.enter_context(write_episode(dataset, self._folder.name, self._game))
        self._log = self._files.enter_context(tempfile.TemporaryFile(dir=dataset))  # noqa: SIM115
        self._encoders = self._files.enter_context(ExitStack())
        self._videos = {
            seat: self._encoders.enter_context(VideoWriter(self._episode.video_path(seat), self._game.fps))
            for seat in watched
        }
        self._prompts: dict[int, str] = {}

    def add(self, moments: Sequence[Moment], views: Views, prompt: str) -> None:
        for moment in moments:
            state = moment.state
            columns = [state.position, *(getattr(state, name) for name in STATE_COLUMNS[3:]), moment.inputs]
            self._log.write(np.column_stack(columns).astype(np.float32).tobytes())
        self._last = moments[-1]
        if [*self._prompts.values()][-1:] != [prompt]:
            self._prompts[moments[0].frame] = prompt
        for seat, frames in zip(views.players, views.frames, strict=True):
            if seat in self._videos and self._videos[seat].frames_written == moments[0].frame:
                self._videos[seat].write(frames[: len(moments)])

    def save(self) -> Path:
        """Needs no model, and so takes a moment. A view that was never drawn has one black frame for now."""
        game, frames = self._game, self._last.frame + 1
        with self._files:
            self._encoders.close()
            self._log.seek(0)
            log = np.fromfile(self._log, np.float32).reshape(frames, len(self._last.lineup), -1)
            inputs = log[..., len(STATE_COLUMNS) :]
            inputs[:-1], inputs[-1] = inputs[1:], 0  # a row of a log leads away from its frame
            types = dict.fromkeys(game.buttons, "int8") | {"alive": "bool", "present": "bool"}
            undrawn, black = {}, None
            ever_present = log[..., STATE_COLUMNS.index("present")].max(0)
            ever_present[list(self._videos)] = True
            for player, seat in enumerate(np.flatnonzero(ever_present).tolist()):
                ticks = pd.DataFrame(log[:, seat], columns=[*STATE_COLUMNS, *game.buttons, *game.axes]).astype(types)
                ticks.insert(0, "t", np.arange(frames) / game.fps)
                self._episode.write_ticks(seat, ticks.assign(colour=SUITS[seat]))
                if (drawn := self._videos[seat].frames_written if seat in self._videos else 0) < frames:
                    undrawn[player] = drawn
                if not drawn and black:
                    shutil.copyfile(black, self._episode.video_path(seat))
                elif not drawn:
                    with VideoWriter(black := self._episode.video_path(seat), game.fps) as video:
                        video.write(np.zeros((1, *self._size, 3), np.uint8))
            Notes(ranking=self._last.ranking(), prompts=self._prompts, undrawn=undrawn).save(self._episode.folder)
        return self._folder


def draw_missing(model: WorldModel, folder: Path, sampling: Sampling) -> Generator[int, None, None]:
    """Finishes a match's videos, yielding the view-frames of each chunk. Stopping early spoils nothing."""
    notes, episode = Notes.load(folder), Episode.open(folder)
    if not set(notes.undrawn) <= set(range(episode.players)):
        raise InputError(f"{folder / NOTES}: names a player that the episode does not have")
    is_same_game = episode.game.replace(level=model.game.level) == model.game
    if notes.undrawn and not (is_same_game and episode.size == model.config.size):
        raise InputError(f"{folder}: was played in another game or at another size than this checkpoint's")
    while players := sorted(notes.undrawn)[:VIEWS_AT_ONCE]:
        with ExitStack() as stack:
            fps, done = model.game.fps, 0
            seen = {player: VideoReader(episode.videos[player], fps) for player in players if notes.undrawn[player]}
            videos = [stack.enter_context(VideoWriter(episode.videos[player], fps)) for player in players]
            for chunk in _chunks(model, episode, players, notes.prompts, sampling):
                for player, video, frames in zip(players, videos, chunk, strict=True):
                    if (kept := min(notes.undrawn[player] - done, len(frames))) > 0:
                        frames[:kept] = seen[player].read(done, done + kept)
                    video.write(frames)
                done += chunk.shape[1]
                yield len(players) * chunk.shape[1]
            seen.clear()
        notes = notes.replace(undrawn={key: value for key, value in notes.undrawn.items() if key not in players})
        notes.save(folder)


def finish(model: WorldModel, folder: Path, sampling: Sampling) -> None:
    """`draw_missing` to its end, with a progress bar."""
    total = len(Notes.load(folder).undrawn) * len(Episode.open(folder))
    with tqdm(total=total, unit="frame", desc=folder.name, disable=None if total else True) as progress:
        for frames in draw_missing(model, folder, sampling):
            progress.update(frames)


def _chunks(
    model: WorldModel, episode: Episode, players: Sequence[int], prompts: dict[int, str], sampling: Sampling
) -> Iterator[np.ndarray]:
    frames = len(episode)
    session = blank_session(model, episode.states, prompts.get(0, ""), episode.colours or SUITS, sampling, players)
    while (first := session.frames.start) < frames:
        if first and first in prompts:
            session.prompt(prompts[first])
        rows, shown = (
            np.arange(span.start, span.stop).clip(max=frames - 1) for span in (session.action_rows, session.frames)
        )
        yield session.step(episode.actions[rows], episode.states[shown]).frames[:, : frames - first]
