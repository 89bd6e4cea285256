"""Multics' precomputed clips: a `train.csv` of latents, actions and cameras. They import as encoded footage."""

import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.importers import ImportJob, importer
from multiplayer_wan.footage.layout import refuse_player_count, visible
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.footage.segments import Encoding, Segment, SegmentIndex, segment_path
from multiplayer_wan.footage.table import read_table
from multiplayer_wan.world.cameras import POSITION_SCALE
from multiplayer_wan.world.state import Actions, States

TIME_STRIDE, SPACE_STRIDE, CHANNELS, MOUSE_UNIT = 4, 16, 48, 15.0


@importer("multics")
def import_multics(job: ImportJob) -> None:
    source = Path(job.source)
    table_path = next((path for path in (source / "train.csv", source / "metadata.csv") if path.is_file()), source)
    table = read_table(table_path, required=("action_path1",))
    if job.size:
        raise InputError(f"{table_path}: precomputed clips cannot be resized")
    index = SegmentIndex.read(job.out)
    if index is None and job.out.exists() and visible(job.out):
        raise InputError(f"{job.out}: holds other files; precomputed clips need a folder of their own")

    counts: dict[str, int] = {}
    try:
        for line, row in table.iterrows():
            cells = {str(column): str(cell) for column, cell in row.dropna().items() if cell}
            # Clips of one round share an episode, so that none is held out while its neighbour is trained on.
            place = re.search(r"match_id=(\w+).map_name=(\w+).round=(\d+)", cells.get("video_path1", ""))
            episode = "{}-{}-round{}".format(*place.groups()) if place else f"line{line}"
            number = counts.get(episode, 0)
            try:
                segment, latents, text = _read_clip(table_path.parent, cells)
                frames, height, width = latents.shape[1], *(SPACE_STRIDE * side for side in latents.shape[-2:])
                encoding = Encoding(codec="wan", height=height, width=width, frames=frames)
                if index is None:
                    index = SegmentIndex(game=OPENCS2, encoding=encoding, episodes={})
                    index.write(job.out)
                if encoding != index.encoding:
                    raise InputError(f"the clip has {encoding}, but the others have {index.encoding}")
            except InputError as error:
                if not job.skip_bad:
                    raise InputError(f"{table_path}, line {line}: {error}") from None
                job.skipped.append(f"line {line}")
                job.report(f"line {line}: skipped: {error}")
                continue
            counts[episode] = number + 1
            if number < len(index.episodes.get(episode, ())):
                job.kept.append(f"{episode}/{number}")
                continue
            segment.write(segment_path(job.out, episode, number), latents, text)
            index.episodes[episode] = (len(segment.actions),) * (number + 1)
            job.added.append(f"{episode}/{number}")
    finally:
        if index is not None:
            index.write(job.out)


def _read_clip(folder: Path, cells: dict[str, str]) -> tuple[Segment, Tensor, Tensor | None]:
    players = range(1, 1 + sum(column.startswith("action_path") for column in cells))
    refuse_player_count(len(players), folder)

    def load(*columns: str, key: str = "", shape: tuple[int | None, ...] = ()) -> Any:
        column = next((name for name in columns if name in cells), None)
        if column is None:
            raise InputError(f"{columns[-1]} is blank or missing")
        return _load(folder / cells[column].replace("\\", "/"), key, shape)

    def each(*columns: str, **options: Any) -> list[Tensor]:
        return [load(*(f"{column}{player}" for column in columns), **options) for player in players]

    first = load("latent_path1", "vae_path1", shape=(CHANNELS, None, None, None))
    latents = torch.stack(each("latent_path", "vae_path", shape=tuple(first.shape))).transpose(1, 2)
    frames = latents.shape[1]
    rows = (frames - 1) * TIME_STRIDE + 1
    buttons = torch.stack(each("action_path", key="keyboard", shape=(rows, len(OPENCS2.buttons)))).float().numpy()
    axes = torch.stack(each("action_path", key="mouse", shape=(rows, 2))).float().numpy() * MOUSE_UNIT

    if "camera_pose_path" in cells:
        cameras = _upright(load("camera_pose_path", shape=(len(players), frames, 12)).double().numpy())
    elif isinstance(load("camera_pose_path1"), Tensor):
        cameras = _upright(torch.stack(each("camera_pose_path", shape=(frames, 12))).double().numpy())
    else:
        cameras = torch.stack(each("camera_pose_path", key="c2w_abs", shape=(frames, 4, 4))).numpy()
    states = _states(cameras)[-(-np.arange(rows) // TIME_STRIDE)]
    if (tick_file := folder / cells.get("grouping_state_path", "")).is_file():
        states = _with_ticks(states, tick_file)
    membership = None
    if (folder / cells.get("group_path", "")).is_file():
        membership = load("group_path", key="membership", shape=(frames, None, len(players))).bool().numpy()

    text = None
    if "prompt_emb_path1" in cells:
        embeddings = [rows[0] for rows in each("prompt_emb_path", key="context", shape=(1, None, None))]
        text = torch.nn.utils.rnn.pad_sequence(embeddings, batch_first=True)
        text = text[:, : 1 + int((text.any(-1).any(0) * torch.arange(text.shape[1])).max())]
    captions = tuple(cells.get(f"caption{player}", "") for player in players)
    return Segment(Actions(buttons, axes), states, captions, membership=membership), latents, text


def _load(path: Path, key: str, shape: tuple[int | None, ...]) -> Any:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        raise InputError(f"{path}: missing, truncated, or holds more than tensors") from None
    if not shape:
        return content
    tensor: Any = content.get(key) if isinstance(content, dict) else content
    fits = isinstance(tensor, Tensor) and tensor.ndim == len(shape)
    if not fits or any(wanted not in (None, size) for wanted, size in zip(shape, tensor.shape, strict=True)):
        raise InputError(f"{path}: expected {key or 'a tensor'} of shape {[size or 'any' for size in shape]}")
    if not tensor.isfinite().all():
        raise InputError(f"{path}: holds NaN or infinity")
    return tensor


def _upright(features: np.ndarray) -> np.ndarray:
    """Cameras [P, F, 3, 4] in a world with Z up, from ones relative to the first view. No camera rolls, so up is the
    direction that is square to every camera's right."""
    cameras = features.reshape(*features.shape[:2], 3, 4) * (1, 1, 1, POSITION_SCALE)
    rights, ups = cameras[..., 0].reshape(-1, 3), cameras[..., 1].reshape(-1, 3)
    _, spread, directions = np.linalg.svd(rights, full_matrices=False)
    up = directions[2] if spread[1] > 1e-4 else ups[0]
    up = up * np.sign(up @ ups[0])
    return np.stack([rights[0], np.cross(up, rights[0]), up]) @ cameras


def _states(cameras: np.ndarray) -> States:
    """The poses that give exactly these cameras, with the eye as the position."""
    right, backwards = cameras[..., :3, 0], cameras[..., :3, 2]
    always = np.ones(cameras.shape[:2], bool)
    return States(
        position=cameras[..., :3, 3] / OPENCS2.metres_per_unit,
        yaw=np.degrees(np.arctan2(right[..., 0], -right[..., 1])),
        pitch=np.degrees(np.arctan2(backwards[..., 2], cameras[..., 2, 1])),
        eye_height=np.zeros(always.shape),
        alive=always,
        present=always,
        logged=always,
    )


def _with_ticks(states: States, path: Path) -> States:
    """Add the lead-in and the poses between latent frames, which decide groups, and who is alive."""
    try:
        with np.load(path) as file:
            ticks = {name: file[name][::2].swapaxes(0, 1) for name in ("pos", "yaw", "pitch", "alive", "present")}
            lead_in = min(48, int(file["clip_start_frame"]))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path}: not a grouping state: {error}") from None
    if ticks["yaw"].shape != (states.players, lead_in + len(states)):
        raise InputError(f"{path}: does not cover these {states.players} players and {len(states)} frames")
    filled, logged = states[np.maximum(np.arange(-lead_in, len(states)), 0)], ticks["present"]
    feet = np.where(logged[..., None], ticks["pos"], filled.position)
    return replace(
        filled,
        position=feet,
        eye_height=filled.position[..., 2] - feet[..., 2],
        yaw=np.where(logged, ticks["yaw"], filled.yaw),
        pitch=np.where(logged, ticks["pitch"], filled.pitch),
        alive=ticks["alive"] | ~logged,
        logged=logged,
    )
