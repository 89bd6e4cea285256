"""A game's opponent detector and action probe, which are trained on real footage and read any footage."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.truth import fit_boxes
from multiplayer_wan.footage.video.fit import fit_frames
from multiplayer_wan.measures.judges.detector import Detector, Sightings, match, peaks
from multiplayer_wan.measures.judges.probe import Probe
from multiplayer_wan.model.device import fastest_dtype
from multiplayer_wan.settings import Settings
from multiplayer_wan.world.game import Game

BATCH = 64  # frames


class JudgesConfig(Settings):
    """The contents of `judges.json`."""

    format_version: Literal[1] = 1
    game: Game
    height: int = Field(ge=16, multiple_of=8)
    width: int = Field(ge=16, multiple_of=8)
    axis_spreads: tuple[PositiveFloat, ...]
    threshold: float | None = Field(ge=0, le=1)  # None: the footage had no `seen`, so there is no detector
    held_out: dict[str, float] = Field(default_factory=dict)  # scores on real footage

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def actions(self) -> tuple[str, ...]:
        return *self.game.buttons, *self.game.axes

    def refuse_other_game(self, game: Game, source: object) -> None:
        for key in ("name", "fps", "buttons", "axes"):
            if (theirs := getattr(game, key)) != (ours := getattr(self.game, key)):
                raise InputError(f"{source}: has {key} {theirs}, but the judges were trained with {ours}")


class Judges(nn.Module):
    def __init__(self, config: JudgesConfig) -> None:
        super().__init__()
        self.config = config
        self.detector = None if config.threshold is None else Detector()
        self.probe = Probe(len(config.actions)) if config.actions else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, fastest_dtype(self.device) == torch.bfloat16)

    def pictures(self, frames: np.ndarray) -> Tensor:
        """uint8 [N, H, W, 3] -> [N, 3, H, W] in 0 to 1."""
        return torch.tensor(frames, device=self.device).permute(0, 3, 1, 2) / 255

    def halved(self, frames: np.ndarray) -> Tensor:
        """`pictures` at half the size."""
        rows = frames[:, ::2].astype(np.int16) + frames[:, 1::2]
        return self.pictures(rows[:, :, ::2] + rows[:, :, 1::2]) / 4

    @torch.no_grad()
    def look(self, frames: np.ndarray, boxes: np.ndarray) -> Sightings:
        """How plainly uint8 [N, H, W, 3] show the opponents in `boxes` [N, K, 4], and any others."""
        assert self.detector
        boxes, parts = fit_boxes(boxes, frames.shape[1:3], self.config.size), []
        for first in range(0, len(frames), BATCH):
            with self.autocast():
                logits = self.detector(self.pictures(fit_frames(frames[first : first + BATCH], self.config.size)))
            parts.append(match(peaks(logits).cpu().numpy(), boxes[first : first + BATCH]))
        return Sightings(*map(np.concatenate, zip(*parts, strict=True)))

    @torch.no_grad()
    def read_actions(self, chunks: Iterable[np.ndarray]) -> np.ndarray:
        """float32 [n - 1, buttons + axes], from a view's n frames in chunks of uint8 [k, H, W, 3]."""
        assert self.probe
        steps, last = [], torch.empty(0, device=self.device)
        with self.autocast():
            for frames in (chunk[first : first + BATCH] for chunk in chunks for first in range(0, len(chunk), BATCH)):
                pictures = torch.cat([last, self.halved(fit_frames(frames, self.config.size))])
                last = pictures[-1:]
                if len(pictures) > 1:
                    steps.append(self.probe.describe(pictures[None]))
            if not steps:
                return np.zeros((0, len(self.config.actions)), np.float32)
            outputs = self.probe(torch.cat(steps, 1))[0].cpu().numpy()
        logits, axes = np.split(outputs, [len(self.config.game.buttons)], 1)
        return np.concatenate([logits > 0, axes * self.config.axis_spreads], 1, dtype=np.float32)
