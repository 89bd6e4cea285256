"""Encodes footage and captions once. Work that is done and still current is skipped; processes share the rest."""

import hashlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load_file
from torch import Tensor
from tqdm import tqdm

from multiplayer_wan.atomic import atomically
from multiplayer_wan.checkpoint.folder import LEVEL
from multiplayer_wan.checkpoint.wan import WanParts
from multiplayer_wan.checkpoint.writing import write_tensors
from multiplayer_wan.codecs.text import NEGATIVE_PROMPT
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.layout import episode_name, visible
from multiplayer_wan.footage.segments import Segment, SegmentIndex, segment_path
from multiplayer_wan.model.device import fastest_dtype
from multiplayer_wan.training.processes import barrier
from multiplayer_wan.training.setup import Setup
from multiplayer_wan.world.sight import surfaces_seen

TEXT_FOLDER = ".text"


def cache_folder(setup: Setup) -> Path:
    return setup.recipe.cache or setup.recipe.out / "clips"


def segments_folder(setup: Setup) -> Path:
    return setup.recipe.data if setup.is_encoded else cache_folder(setup)


def encode(setup: Setup, processes: Accelerator) -> int:
    """Returns how many segments this process had to encode."""
    folder, count = cache_folder(setup), 0
    if not setup.is_encoded:
        if processes.is_main_process and SegmentIndex.read(folder) is None:
            if folder.exists() and visible(folder):
                raise InputError(f"{folder}: holds other files; encode to a new or empty folder")
            setup.index.replace(episodes={}, fingerprints={}).write(folder)
        barrier(processes)
        count = _encode_segments(setup, processes)
        barrier(processes)
        if processes.is_main_process and SegmentIndex.read(folder) != setup.index:
            setup.index.write(folder)
        if processes.is_main_process and setup.level:
            setup.level.save(folder / LEVEL)
    if setup.config.text_dim:
        _encode_captions(setup, processes)
    barrier(processes)
    return count


def read_caption(setup: Setup, caption: str) -> Tensor:
    """[tokens, text width], without padding."""
    return load_file(_caption_path(setup, caption))["rows"]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _caption_path(setup: Setup, caption: str) -> Path:
    """Footage that is already encoded may bring its captions along."""
    name = Path(TEXT_FOLDER, f"{_digest(setup.base, caption)}.safetensors")
    return brought if (brought := segments_folder(setup) / name).exists() else cache_folder(setup) / name


def _encode_segments(setup: Setup, processes: Accelerator) -> int:
    config, index = setup.config, setup.index
    span, lead_in = config.video_frames(index.encoding.frames), config.group_period * config.time_stride
    codec = cache(lambda: WanParts(str(setup.base)).codec(processes.device, fastest_dtype(processes.device)))
    folders = {episode_name(folder): folder for folder in find_episodes(setup.recipe.data)}
    work = [(name, number) for name, lengths in index.episodes.items() for number in range(len(lengths))]
    share = np.array_split(np.arange(len(work)), processes.num_processes)[processes.process_index]

    level = setup.level if config.scene_memory and not index.game.camera.is_top_down else None
    mesh = _digest(level.triangles.tobytes()) if level else None
    episode, count = None, 0
    for item in tqdm(share, "encoding", unit="segment", leave=False, disable=not processes.is_main_process or None):
        name, number = work[item]
        if episode is None or episode.folder != folders[name]:
            episode = Episode.open(folders[name])
            files = [path.stat() for recording in episode.recordings for path in (recording.video, recording.log)]
            versions = [(file.st_size, file.st_mtime_ns) for file in files]
            stamp = _digest(episode.recordings, versions, index.game, index.encoding, setup.base, lead_in, mesh)
        path = segment_path(cache_folder(setup), name, number)
        if _stamp_of(path) == stamp:
            continue
        start = number * span
        frames = episode.read_frames(start, start + span, size=config.size)
        if config.codec == "pixels":
            latents = torch.from_numpy(frames).permute(0, 1, 4, 2, 3)
        else:
            latents = codec().encode(frames).transpose(1, 2).to("cpu", torch.bfloat16)
        openings = None
        if stride := index.encoding.opening_stride * config.time_stride:
            stills = [codec().encode(frames[:, first : first + 1]) for first in range(0, span, stride)]
            openings = torch.cat(stills, 2).transpose(1, 2).to("cpu", torch.bfloat16)
        segment, surfaces = _segment(episode, start, span, lead_in, stamp), None
        if level:
            poses = segment.states[segment.lead_in :: config.time_stride]
            surfaces = torch.from_numpy(surfaces_seen(level, poses, index.game.camera, config.latent_size))
            surfaces = surfaces.short() if len(level.triangles) < 2**15 else surfaces
        segment.write(path, latents, surfaces=surfaces, openings=openings)
        count += 1
    return count


def _stamp_of(path: Path) -> str | None:
    try:
        return Segment.read(path).stamp
    except InputError:
        return None


def _segment(episode: Episode, start: int, span: int, lead_in: int, stamp: str) -> Segment:
    """A player is absent from where its log or its video ends."""
    frames = np.arange(max(0, start - lead_in), start + span)
    logged = np.minimum(frames, len(episode) - 1)
    states = episode.states[logged]
    filmed = frames < np.minimum(episode.video_frames, len(episode))[:, None]
    states = replace(states, present=states.present & filmed, alive=states.alive & filmed)
    return Segment(
        episode.actions[logged[-span:]], states, (episode.game.caption,) * episode.players, stamp, episode.colours
    )


def _encode_captions(setup: Setup, processes: Accelerator) -> None:
    captions = {"", setup.index.game.caption}  # the empty one stands in when captions are dropped
    captions |= {NEGATIVE_PROMPT} if setup.is_guided else set()
    for name, lengths in setup.index.episodes.items() if setup.is_encoded else ():
        for number in range(len(lengths)):
            captions.update(Segment.read(segment_path(setup.recipe.data, name, number)).captions)
    share = sorted(captions)[processes.process_index :: processes.num_processes]
    if missing := [caption for caption in share if not _caption_path(setup, caption).exists()]:
        with WanParts(str(setup.base)).text_encoder(processes.device, fastest_dtype(processes.device)) as embed:
            for caption in tqdm(missing, "captions", leave=False, disable=not processes.is_main_process or None):
                rows = embed([caption])[0]
                with atomically(_caption_path(setup, caption)) as path:
                    write_tensors(path, {"rows": rows[rows.any(-1)]})
