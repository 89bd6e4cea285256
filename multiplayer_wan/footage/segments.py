"""Encoded footage: stretches of episodes as safetensors, from which training draws clips without any video library.

A folder holds `clips.json` and `EPISODE/NNNNNN.safetensors`. P is players, n video frames and F latent frames.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from multiplayer_wan.atomic import atomically
from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.settings import Settings, read_json
from multiplayer_wan.world.files import write_whole
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.state import Actions, States

INDEX = "clips.json"
_LARGE = ("latents", "surfaces", "text", "openings")


class Encoding(Settings):
    codec: Literal["wan", "pixels"]
    height: PositiveInt
    width: PositiveInt
    frames: PositiveInt  # latent frames in a segment; with the Wan codec, the longest clip
    # The Wan VAE encodes a first frame apart, so a clip can start only where one has been encoded as such.
    opening_stride: NonNegativeInt = 0  # latent frames between those; 0: only the segment's own first frame


class SegmentIndex(Settings):
    """The contents of `clips.json`."""

    format_version: Literal[1] = 1
    game: Game
    encoding: Encoding
    episodes: dict[str, tuple[PositiveInt, ...]]  # each segment's video frames, not counting padding
    fingerprints: dict[str, str] = {}  # noqa: RUF012 (by episode, where it was encoded from one)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        return cls.parse(read_json(folder / INDEX), folder / INDEX) if (folder / INDEX).is_file() else None

    def write(self, folder: Path) -> None:
        write_whole(folder / INDEX, self.model_dump_json(indent=1).encode() + b"\n")


def segment_path(folder: Path, episode: str, number: int) -> Path:
    return folder / episode / f"{number:06d}.safetensors"


@dataclass(frozen=True, eq=False)
class Segment:
    """What happens in a segment. Its latents, [P, F, channels, h, w], stay in the file until a clip needs them."""

    actions: Actions  # n rows
    states: States  # the lead-in, then n frames
    captions: tuple[str, ...]
    stamp: str = ""  # tells whether the source has changed since
    colours: tuple[str, ...] | None = None
    membership: np.ndarray | None = None  # bool [F, slots, P], where the source came with its groups

    @property
    def lead_in(self) -> int:
        return len(self.states) - len(self.actions)

    def write(
        self,
        path: Path,
        latents: Tensor,
        text: Tensor | None = None,
        surfaces: Tensor | None = None,
        openings: Tensor | None = None,
    ) -> None:
        """`text` [P, tokens, text width] is for sources that came with their captions embedded.

        `surfaces` [P, F, h * w] is the level's triangle at each latent pixel.
        `openings` is like `latents`: every `opening_stride`-th frame, encoded as a first frame.
        """
        arrays = {**vars(self.actions), **vars(self.states), "membership": self.membership}
        tensors = {name: torch.tensor(np.array(value)) for name, value in arrays.items() if value is not None}
        large = zip(_LARGE, (latents, surfaces, text, openings), strict=True)
        tensors |= {name: tensor for name, tensor in large if tensor is not None}
        metadata = {"captions": json.dumps(self.captions), "colours": json.dumps(self.colours), "stamp": self.stamp}
        try:
            with atomically(path) as partial:
                save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, partial, metadata)
        except SafetensorError as error:
            raise MpwanError(f"{path}: could not be written: {error}") from None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in set(file.keys()) - set(_LARGE)}
                metadata = file.metadata()
        except (SafetensorError, OSError):
            raise InputError(f"{path}: missing or damaged; encode or import the footage again") from None
        actions = Actions(arrays.pop("buttons"), arrays.pop("axes"))
        membership, has_poses = arrays.pop("membership", None), bool(arrays.pop("has_poses"))
        states = States(**arrays, has_poses=has_poses)
        captions, colours = (json.loads(metadata[name]) for name in ("captions", "colours"))
        return cls(actions, states, tuple(captions), metadata["stamp"], colours and tuple(colours), membership)


def read_part(path: Path, name: str, players: list[int], frames: slice = slice(None)) -> Tensor | None:
    """Those players' latents, surfaces, text or openings, if the segment has them. Only those bytes are read."""
    with safe_open(path, "pt") as file:
        if name not in set(file.keys()):
            return None
        stored = file.get_slice(name)
        return torch.cat([stored[player : player + 1, frames] for player in players])
