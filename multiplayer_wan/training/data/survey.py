"""What a run must know of every episode before it starts. It is remembered in the cache, beside the segments."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from multiplayer_wan.atomic import atomically
from multiplayer_wan.footage.entities import find_entities
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.identity import fingerprint
from multiplayer_wan.footage.layout import episode_name, find_game_file
from multiplayer_wan.world.game import Game

SURVEY = ".survey.json"


class Facts(NamedTuple):
    files: str  # their names, sizes and times; while those stay the same, so does the rest
    contents: str  # of the videos and logs, wherever they lie
    fingerprint: str
    mark: str  # the same for copies of an episode
    frames: int
    players: int
    height: int
    width: int
    has_poses: bool
    has_life: bool


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def mark_of(episode: Episode) -> str:
    """Logs in which nothing happens tell no episode from another, so there the files must."""
    actions, states = episode.actions, episode.states
    is_telling = actions.buttons.any() or actions.axes.any() or states.has_poses
    return fingerprint(actions, states) if is_telling else _contents(episode)


def survey(folders: list[Path], cache: Path) -> dict[Path, tuple[Game, Facts]]:
    """Reads the logs and videos of only those episodes that the cache does not know as they are now."""
    known, games, found = _remembered(cache), dict[bytes, Game](), {}
    for folder in tqdm(folders, "reading", unit="episode", leave=False, delay=2, disable=None):
        description = (path := find_game_file(folder)).read_bytes()
        games[description] = games.get(description) or Game.load(path)
        files = digest(episode_name(folder), description, _versions(folder))
        found[folder] = games[description], known.get(files) or _facts(Episode.open(folder), files)
    return found


def remember(facts: list[Facts], cache: Path) -> None:
    if {one.files for one in facts} - _remembered(cache).keys():
        with atomically(cache / SURVEY) as path:
            path.write_text(json.dumps(list({*_remembered(cache).values(), *facts})), "utf-8")


def _remembered(cache: Path) -> dict[str, Facts]:
    with suppress(OSError, ValueError, TypeError):  # it can all be read again
        return {row[0]: Facts(*row) for row in json.loads((cache / SURVEY).read_bytes())}
    return {}


def _versions(folder: Path | str, depth: int = 1) -> list:
    """The time of the last change of status also catches a file that was replaced with its date kept."""
    versions: list = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_file():
            versions.append((entry.name, (file := entry.stat()).st_size, file.st_mtime_ns, file.st_ctime_ns))
        elif depth and entry.is_dir() and not entry.name.startswith("."):
            versions.append((entry.name, _versions(entry.path, depth - 1)))
    return versions


def _facts(episode: Episode, files: str) -> Facts:
    states, frames = episode.states, min(len(episode), max(episode.video_frames))
    return Facts(
        files,
        _contents(episode),
        fingerprint(episode.actions, states),
        mark_of(episode),
        int(frames),
        episode.players,
        *episode.size,
        bool(states.has_poses),
        any(alive[1:filmed].any() for alive, filmed in zip(states.alive, episode.video_frames, strict=True)),
    )


def _contents(episode: Episode) -> str:
    parts: list[object] = []
    for recording in episode.recordings:
        parts += [recording.video_start, recording.log_start]
        parts += map(_file_digest, (recording.video, recording.log))
    entities = find_entities(episode.folder)
    return digest(*parts, *([_file_digest(entities)] if entities else []))


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
