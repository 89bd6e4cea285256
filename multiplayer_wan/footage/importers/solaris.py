"""The Solaris Minecraft data: a video for each of two bots, and a JSON file with one record for each of its frames."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.importers import ImportJob, Pictures, SourcePlayer, importer
from multiplayer_wan.footage.layout import find_files
from multiplayer_wan.footage.table import numbers, refuse_rows, require_columns
from multiplayer_wan.footage.video import VideoReader
from multiplayer_wan.footage.video.ffmpeg import probe
from multiplayer_wan.world.game import Body, Camera, Game

KEYS = ("forward", "back", "left", "right", "jump", "sprint", "sneak", "attack", "use")
# The bots name what they do; a person does each of these with one of the keys above.
SAME_KEY = {"sneak": ("dismount",), "attack": ("mine",), "use": ("mount", "place_block", "place_entity")}
GAME = Game(
    name="solaris-minecraft",
    fps=20,
    buttons=(*KEYS, *(f"hotbar.{slot}" for slot in range(1, 10))),
    axes=("delta_yaw", "delta_pitch"),
    camera=Camera(horizontal_fov=102.45, vertical_fov=70),  # Minecraft's default, at 16:9
    body=Body(radius=0.3, height=1.8),
)
EYE_HEIGHT, SNEAKING_EYE_HEIGHT = 1.62, 1.27
LARGEST_SLIP = 0.75  # of a frame
CHUNK = 16


@importer("solaris")
def import_solaris(job: ImportJob) -> None:
    for name, video in find_files(Path(job.source), "*_Alpha_*.mp4").items():
        videos = [video, video.with_name(video.name.replace("_Alpha_", "_Bravo_", 1))]
        job.add(name.replace("_Alpha_", "_", 1).removesuffix("_camera"), GAME, partial(_players, videos))


def _players(videos: list[Path]) -> list[SourcePlayer]:
    """Both bots over the time that they share. Their videos begin at different moments and may drop frames."""
    tables = [_read_records(video.with_name(f"{video.stem.removesuffix('_camera')}.json")) for video in videos]
    times = [numbers(table, "renderTime") * GAME.fps / 1000 for table in tables]
    start, end = max(own[0] for own in times), min(own[-1] for own in times)
    if end < start:
        raise InputError(f"{videos[0]}: by renderTime it shares no moment with {videos[1].name}")
    moments = start + np.arange(round(end - start) + 1)
    players = []
    for video, table, own in zip(videos, tables, times, strict=True):
        info = probe(video)
        if abs(len(info.times) - len(table)) > 1:
            raise InputError(f"{video}: {len(info.times)} frames, but its JSON file has {len(table)} records")
        shown = _records_shown(own, moments)
        log = _log(table, shown)
        log["logged"] = abs(own[shown] - moments) <= LARGEST_SLIP
        chunks = _frames(video, np.minimum(shown, len(info.times) - 1))
        players.append(SourcePlayer(Pictures(chunks, len(shown), info.size), log))
    return players


def _read_records(path: Path) -> pd.DataFrame:
    try:
        records = json.loads(path.read_bytes())
        rows = [{**record, **record["action"]} for record in records]
        turns = np.array([row["camera"] for row in rows], float).reshape(len(rows), 2)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except KeyError as error:
        raise InputError(f"{path}: a record has no {error}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not a JSON list of Solaris records ({error})") from None
    table = pd.DataFrame(rows).assign(camera_yaw=turns[:, 0], camera_pitch=turns[:, 1])
    table.index = pd.RangeIndex(1, len(table) + 1, name="record")
    table.attrs["path"] = str(path)
    measures = ("renderTime", "x", "y", "z", "yaw", "pitch", "camera_yaw", "camera_pitch")
    require_columns(table, (*measures, *KEYS))
    for name in measures:
        refuse_rows(table, ~np.isfinite(numbers(table, name)), name, "expected a number")
    steps = np.diff(numbers(table, "renderTime"), prepend=np.nan)
    refuse_rows(table, steps < 0, "renderTime", "time runs backwards")
    refuse_rows(table, steps > 60_000, "renderTime", "more than a minute after the record before")
    return table


def _records_shown(times: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The record for each moment: simply the next one until it has slipped, so that jitter causes no stutter."""
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, moments)
    shown = nearest.copy()
    for frame in range(1, len(moments)):
        following = min(shown[frame - 1] + 1, len(times) - 1)
        in_step = abs(times[following] - moments[frame]) <= LARGEST_SLIP
        shown[frame] = following if in_step else max(nearest[frame], shown[frame - 1])
    return shown


def _log(table: pd.DataFrame, shown: np.ndarray) -> pd.DataFrame:
    """Mineflayer has Y up, yaw anticlockwise from -Z and pitch positive up, in radians."""
    following = np.append(shown[1:], min(shown[-1] + 1, len(table) - 1))
    columns = {"t": np.arange(len(shown)) / GAME.fps}
    for button in GAME.buttons:
        sources = [numbers(table, name) > 0 for name in (button, *SAME_KEY.get(button, ())) if name in table]
        pressed = np.any([np.zeros(len(table), bool), *sources], 0)
        columns[button] = np.logical_or.reduceat(pressed[: max(following[-1], shown[-1] + 1)], shown)
    for angle, sign in (("yaw", 1), ("pitch", -1)):
        # A record's camera holds the turn that led to it; a row of ours holds the turn that follows.
        turned = sign * np.degrees(numbers(table, f"camera_{angle}")).cumsum()
        columns[f"delta_{angle}"] = turned[following] - turned[shown]
    x, up, south, yaw, pitch = (numbers(table, name)[shown] for name in ("x", "y", "z", "yaw", "pitch"))
    columns |= {"x": x, "y": -south, "z": up, "yaw": (np.degrees(yaw) + 90) % 360, "pitch": -np.degrees(pitch)}
    columns["eye_height"] = np.where(numbers(table, "sneak")[shown] > 0, SNEAKING_EYE_HEIGHT, EYE_HEIGHT)
    log = pd.DataFrame(columns)
    log.attrs = table.attrs
    return log


def _frames(video: Path, indices: np.ndarray) -> Iterator[np.ndarray]:
    reader = VideoReader(video, GAME.fps)
    for first in range(0, len(indices), CHUNK):
        yield reader.take(indices[first : first + CHUNK])
