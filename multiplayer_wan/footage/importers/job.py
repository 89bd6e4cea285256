"""What every importer shares: converting videos, aligning logs and adding whole episodes to a dataset."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode_writer import write_episode
from multiplayer_wan.footage.layout import refuse_player_count
from multiplayer_wan.footage.table import column_name, numbers, source_of
from multiplayer_wan.footage.ticks import align, refuse_mixed_poses
from multiplayer_wan.footage.video import VideoWriter, ffmpeg
from multiplayer_wan.footage.video.fit import Size, fit_frames, fit_game
from multiplayer_wan.world.game import Game


@dataclass(frozen=True, eq=False)
class Pictures:
    """A video that is not a file: `count` frames at the game's rate, as uint8 RGB chunks [n, H, W, 3]."""

    chunks: Iterable[np.ndarray]
    count: int
    size: Size


@dataclass(frozen=True, eq=False)
class SourcePlayer:
    """One player's recording. The two starts are what each clock reads, in seconds, when the episode starts."""

    video: Path | Pictures
    log: pd.DataFrame  # the columns of a ticks file, at any rate; errors name `log.attrs["path"]`
    video_start: float = 0.0
    log_start: float = 0.0


@dataclass
class ImportJob:
    """What the user asked for, and the names of the episodes dealt with so far."""

    source: str
    out: Path
    size: Size | None = None
    crf: int = ffmpeg.DEFAULT_CRF
    maps: Sequence[str] = ()  # for sources that have maps and rounds; empty means all
    rounds: Sequence[int] = ()
    skip_bad: bool = False
    report: Callable[[str], None] = print
    added: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        source = Path(self.source)
        if source.exists() and self.out.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{self.out}: lies within the source, which is never changed; choose a folder outside it")
        if self.out.exists() and not self.out.is_dir():
            raise InputError(f"{self.out}: not a folder")
        if self.size and not 0 < min(self.size) <= max(self.size) <= ffmpeg.MAX_SIDE:
            raise InputError(f"size {self.size[1]}x{self.size[0]}: each side must be 1 to {ffmpeg.MAX_SIDE} pixels")

    def add(self, name: str, game: Game, load: Callable[[], Sequence[SourcePlayer]]) -> None:
        """Add an episode. `load` is not called for one that an earlier run finished, so an import can be resumed."""
        if name in (*self.added, *self.kept):
            raise InputError(f"{self.source}: two episodes would both be named '{name}'")
        if (self.out / name).exists():
            self.kept.append(name)
            self.report(f"{name}: already in {self.out}, left as it is")
            return
        try:
            summary = self._write(name, game, load())
        except InputError as error:
            if not self.skip_bad:
                raise
            self.skipped.append(name)
            self.report(f"{name}: skipped: {error}")
        else:
            self.added.append(name)
            self.report(f"{name}: {summary}")

    def _write(self, name: str, game: Game, players: Sequence[SourcePlayer]) -> str:
        # Everything that can be checked quickly is, before the first video is converted.
        refuse_player_count(len(players), Path(self.source) / name)
        videos = [
            player.video if isinstance(player.video, Pictures) else ffmpeg.probe(player.video) for player in players
        ]
        logs = []
        for player, video in zip(players, videos, strict=True):
            frames = video.count if isinstance(video, Pictures) else video.frames_at(game.fps, player.video_start)
            logs.append(align(player.log, game, player.log_start, frames, -player.video_start))
            _refuse_other_clock(player.log, logs[-1], game.fps)
        refuse_mixed_poses(logs)
        with write_episode(self.out, name, fit_game(game, videos[0].size, self.size)) as episode:
            for index, (player, video) in enumerate(zip(players, videos, strict=True)):
                episode.write_ticks(index, logs[index])
                self._write_video(video, episode.video_path(index), game.fps, player.video_start)
        summary = f"{len(players)} players, {max(map(len, logs)) / game.fps:.1f} s"
        for index, ticks in enumerate(logs):
            if "present" in ticks and (unlogged := (~ticks["present"]).sum() / game.fps) >= 1:
                summary += f"; player {index} is masked for {unlogged:.1f} s that the log or the video lacks"
        return summary

    def _write_video(self, video: ffmpeg.VideoInfo | Pictures, target: Path, fps: float, start: float) -> None:
        if isinstance(video, Pictures):
            with VideoWriter(target, fps, self.crf, is_footage=True) as writer:
                for chunk in video.chunks:
                    writer.write(fit_frames(chunk, self.size))
        else:
            ffmpeg.convert(video, target, fps, start, self.size, self.crf)


def _refuse_other_clock(log: pd.DataFrame, ticks: pd.DataFrame, fps: float) -> None:
    """A log in milliseconds or in frames, or with no offset for its clock, would give a dataset of wrong inputs."""
    t, seconds = numbers(log.rename(columns=column_name), "t"), len(ticks) / fps
    spans = f"{source_of(log)}: t runs from {t[0]:g} to {t[-1]:g} and the video lasts {seconds:.1f} s"
    if len(t) > 2 and np.diff(t).min() >= 1 and t[-1] - t[0] > 5 * seconds:
        raise InputError(f"{spans}; t must be in seconds")
    if "present" in ticks and not ticks["present"].any():
        raise InputError(f"{spans}, so they share no moment; give log_start in offsets.csv")
