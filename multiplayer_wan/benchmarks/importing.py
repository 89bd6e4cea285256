"""How fast `mpwan import` is beside ffmpeg alone, and how it grows with the footage."""

import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.importers import ImportJob, run_importer
from multiplayer_wan.footage.video import ffmpeg

SIZE, RECORDED_FPS, TICK_RATE, PLAYERS = (360, 640), 60, 64, 2
GAME = "name: benchmark\nfps: 32\nbuttons: [forward, attack]\naxes: [delta_yaw]\n"
GROWTH = 10


def bench_import(seconds: float = 15.0, repeats: int = 3) -> dict[str, float]:
    """Import 60 fps recordings with CSV logs for a 32 fps game, then ones ten times as long.

    `share_of_ffmpeg` is the time that ffmpeg alone takes over the same conversions, divided by the import's; each is
    the best of `repeats` turns. `time_growth` and `memory_growth` compare the long import with the short one.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        clip = write_pattern(folder / "pattern.mkv", seconds, SIZE, RECORDED_FPS)
        short, long = (_recordings(folder / f"x{loops}", clip, seconds, loops) for loops in (1, GROWTH))
        turns = [(_time_ffmpeg(short, folder / "plain.mp4"), *_import_afresh(short)) for _ in range(repeats)]
        ffmpeg_seconds, import_seconds, peak = map(min, zip(*turns, strict=True))
        long_seconds, long_peak = _import_afresh(long)
    return {
        "share_of_ffmpeg": ffmpeg_seconds / import_seconds,
        "ffmpeg_seconds": ffmpeg_seconds,
        "import_seconds": import_seconds,
        "realtime_per_view": PLAYERS * seconds / import_seconds,
        "time_growth": long_seconds / import_seconds,
        "peak_mib": peak,
        "memory_growth": long_peak / peak,
    }


def write_pattern(path: Path, seconds: float, size: tuple[int, int], fps: float) -> Path:
    pattern = f"testsrc2=size={size[1]}x{size[0]}:rate={fps}:duration={seconds}"
    _run(["-f", "lavfi", "-i", pattern, "-c:v", "libx264", "-preset", "ultrafast", ffmpeg.url(path)])
    return path


def _recordings(dataset: Path, clip: Path, seconds: float, loops: int) -> Path:
    random, rows = np.random.default_rng(0), round(seconds * loops * TICK_RATE)
    for player in range(PLAYERS):
        folder = dataset / "match" / f"player={player:02d}"
        folder.mkdir(parents=True)
        _run(["-stream_loop", str(loops - 1), "-i", ffmpeg.url(clip), "-c", "copy", ffmpeg.url(folder / "video.mkv")])
        log: dict[str, np.ndarray] = {"t": np.arange(rows) / TICK_RATE}
        log |= {name: random.integers(2, size=rows) for name in ("forward", "attack")}
        log |= {name: random.normal(size=rows).round(3) for name in ("delta_yaw", "x", "y", "z", "yaw", "pitch")}
        pd.DataFrame(log).to_csv(folder / "ticks.csv", index=False)
    (dataset / "game.yaml").write_text(GAME)
    return dataset


def _time_ffmpeg(dataset: Path, target: Path) -> float:
    episode = Episode.open(dataset / "match")
    conversions = [
        ffmpeg.conversion_arguments(video, target, episode.game.fps, 0.0, SIZE, ffmpeg.DEFAULT_CRF)
        for video in episode.video_infos
    ]
    began = time.perf_counter()
    for arguments in conversions:
        _run(arguments)
    return time.perf_counter() - began


def _import_afresh(dataset: Path) -> tuple[float, float]:
    """In a new process, whose peak memory owes nothing to this one's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_import, dataset).result()


def _import(dataset: Path) -> tuple[float, float]:
    """Seconds, and the peak MiB of the larger process: this one or ffmpeg."""
    import resource

    out = dataset.with_name("imported")
    began = time.perf_counter()
    run_importer(ImportJob(str(dataset), out, report=lambda _: None))
    seconds = time.perf_counter() - began
    shutil.rmtree(out)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def _run(arguments: list[str]) -> None:
    subprocess.run(ffmpeg.command(arguments), stdin=subprocess.DEVNULL, capture_output=True, check=True)
