"""Small recordings, and ways to spoil them, for the footage tests."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.importers import ImportJob, run_importer
from multiplayer_wan.footage.video import ffmpeg

FOOTAGE = Path(__file__).parent / "footage"
FPS, FRAMES = 17.5, 73


def copy_players(dataset: Path, players: int = 1, episode: str = "four-0") -> Path:
    """A dataset with one episode, `match`, of the first players of a real one. Returns the episode."""
    for player in range(players):
        shutil.copytree(FOOTAGE / episode / f"player={player:02d}", dataset / "match" / f"player={player:02d}")
    shutil.copyfile(FOOTAGE / "game.yaml", dataset / "game.yaml")
    return dataset / "match"


def run_ffmpeg(*arguments: object) -> None:
    subprocess.run(ffmpeg.command(list(map(str, arguments))), check=True, capture_output=True, stdin=subprocess.DEVNULL)


def resave_video(episode: Path, name: str, *options: str, player: int = 0) -> Path:
    video = episode / f"player={player:02d}" / "video.mp4"
    original = video.rename(video.with_name(".original.mp4"))
    run_ffmpeg("-i", original, *options, video.with_name(name))
    original.unlink()
    return video.with_name(name)


def edit_log(episode: Path, change, player: int = 0) -> None:
    path = episode / f"player={player:02d}" / "ticks.parquet"
    change(pd.read_parquet(path)).to_parquet(path)


def imported(source: Path, out: Path, format: str = "episodes", name: str = "match", **options) -> Episode:
    run_importer(ImportJob(str(source), out, **options), format)
    return Episode.open(out / name)


def fingerprint(folder: Path) -> dict[str, str]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def assert_same_frames(frames: np.ndarray, clean: np.ndarray, levels: float = 4.0) -> None:
    """Each of [n, H, W, 3] is its own clean frame but for compression; neighbouring frames differ by about 13."""
    assert frames.shape == clean.shape
    difference = frames.astype(float) - clean
    assert abs(difference).mean((1, 2, 3)).max() < levels
    assert abs(difference.mean((0, 1, 2))).max() < 1, "the colours have shifted"
