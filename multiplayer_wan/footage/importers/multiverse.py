"""Enigma's Multiverse racing data: one HDF5 file per episode, with two views stacked along the channels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.importers import ImportJob, Pictures, SourcePlayer, importer
from multiplayer_wan.footage.layout import find_files
from multiplayer_wan.world.game import Game

GAME = Game(name="multiverse-racing", fps=30, axes=("throttle", "brake", "steering"))
PLAYERS, BINS = 2, 11
BIN_VALUES = {
    "throttle": np.linspace(0, 1, BINS),
    "brake": np.linspace(0, 1, BINS),
    "steering": np.linspace(-1, 1, BINS),
}


@importer("multiverse")
def import_multiverse(job: ImportJob) -> None:
    for name, path in find_files(Path(job.source), "*.hdf5").items():
        job.add(name, GAME, partial(_players, path))


def _players(path: Path) -> list[SourcePlayer]:
    with _open(path) as file:
        # Keys are not padded with zeros, so their own order is not that of time.
        numbers = np.array(sorted(int(key[1]) for name in file if (key := re.fullmatch(r"frame_(\d+)_x", name))))
        if not len(numbers):
            raise InputError(f"{path}: no keys like frame_0_x; this is not a Multiverse episode")
        size = file[f"frame_{numbers[0]}_x"].shape[:2]
        controls = np.stack([_read(file, f"frame_{number}_y", (PLAYERS * 3 * BINS,)) for number in numbers])
    bins = controls.reshape(len(numbers), PLAYERS, 3, BINS)
    if (unset := bins.max(-1) <= 0).any():
        raise InputError(f"{path}: frame_{numbers[unset.any((1, 2)).argmax()]}_y has a control with no bin set")
    players = []
    for player in range(PLAYERS):
        log = pd.DataFrame({"t": (numbers - numbers[0]) / GAME.fps})
        log.attrs["path"] = str(path)
        for index, axis in enumerate(GAME.axes):
            log[axis] = BIN_VALUES[axis][bins[:, player, index].argmax(-1)]
        frames = int(numbers[-1] - numbers[0] + 1)
        players.append(SourcePlayer(Pictures(_views(path, numbers, player, size), frames, size), log))
    return players


def _views(path: Path, numbers: np.ndarray, player: int, size: tuple[int, int]) -> Iterator[np.ndarray]:
    """RGB frames. One that is missing repeats the one before, so that what follows keeps its time."""
    with _open(path) as file:
        for number, repeats in zip(numbers, np.diff(numbers, append=numbers[-1] + 1), strict=True):
            stacked = _read(file, f"frame_{number}_x", (*size, 3 * PLAYERS))
            if stacked.dtype != np.uint8:
                raise InputError(f"{path}: frame_{number}_x is {stacked.dtype}; expected uint8")
            # Each view is BGR. Reversing all six channels at once would also swap the players.
            yield from [stacked[None, :, :, 3 * player : 3 * player + 3][..., ::-1]] * repeats


def _read(file: Any, key: str, shape: tuple[int, ...]) -> np.ndarray:
    if (stored := file.get(key)) is None or stored.shape != shape:
        raise InputError(f"{file.filename}: {key} is {'missing' if stored is None else stored.shape}; expected {shape}")
    return stored[()]


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: truncated, damaged or not HDF5 ({error})") from None
