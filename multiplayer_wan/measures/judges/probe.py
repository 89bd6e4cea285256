"""Reads a player's actions from their video. B is clips, n is frames, and step i leads from frame i to i + 1."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from multiplayer_wan.measures.judges.detector import convolution

PATCH = 4  # pixels a side that are matched together
REACH = (3, 11)  # pixels up and down, and to either side, that a patch is looked for in the next frame
SHIFTS = np.array(list(np.ndindex(2 * REACH[0] + 1, 2 * REACH[1] + 1))) - REACH
WIDTH = 128


class Probe(nn.Module):
    """It sees pictures at half size. Each step is described alone, then read beside the six steps on either side,
    since a key often changes a speed and not a position."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.motion = convolution(8, 64)
        self.look = nn.Sequential(nn.PixelUnshuffle(PATCH), convolution(6 * PATCH**2, 32, kernel=1))
        self.step = nn.Sequential(
            *(convolution(96, 64), convolution(64, 96, 2), convolution(96, 64)),
            *(nn.AdaptiveAvgPool2d((3, 4)), nn.Flatten(), nn.Linear(64 * 12, WIDTH), nn.LayerNorm(WIDTH)),
        )
        self.context = nn.ModuleList(
            nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 5, padding=2), nn.GELU(), nn.Conv1d(WIDTH, WIDTH, 1))
            for _ in range(3)
        )
        self.head = nn.Linear(WIDTH, actions)

    def describe(self, pictures: Tensor) -> Tensor:
        """[B, n, 3, H, W] in 0 to 1 -> [B, n - 1, WIDTH]."""
        before, after = pictures[:, :-1].flatten(0, 1), pictures[:, 1:].flatten(0, 1)
        motion = self.motion(_flow(pictures))
        look = self.look(torch.cat([before, after - before], 1).contiguous(memory_format=torch.channels_last))
        return self.step(torch.cat([motion, look], 1)).unflatten(0, (len(pictures), -1))

    def forward(self, steps: Tensor) -> Tensor:
        """From `describe` -> [B, n - 1, actions]: the buttons' logits, then the axes in units of their spread."""
        steps = steps.transpose(1, 2)
        for layer in self.context:
            steps = steps + layer(steps)
        return self.head(steps.transpose(1, 2)).float()


def _flow(pictures: Tensor) -> Tensor:
    """[steps, 8, H / PATCH, W / PATCH]: how each patch moved and how surely, judged narrowly and widely.

    A network would take most of a short training to learn this, and it hardly depends on light or sharpness.
    """
    with torch.autocast(pictures.device.type, enabled=False):
        narrow = _patch_matches(pictures)
        wide, parts = F.avg_pool2d(narrow.permute(0, 3, 1, 2), 3, 1, 1, False, False).permute(0, 2, 3, 1), []
        for matches in (10 * (narrow + wide), 25 * wide):
            chances = matches.softmax(-1)
            parts += [chances @ chances.new_tensor(SHIFTS) / 3, matches.amax(-1, True) / 20, chances.amax(-1, True)]
    return torch.cat(parts, -1).permute(0, 3, 1, 2)


def _patch_matches(pictures: Tensor) -> Tensor:
    """[steps, H / PATCH, W / PATCH, shifts]: each patch's correlation with the next frame at each shift."""
    grey = pictures.mean(2)
    grey = grey - local_mean(grey, 9)
    grey = grey * (local_mean(grey.square(), 9) + 1e-5).rsqrt()
    # With the steps last, every shifted product runs over long contiguous rows.
    before, after = (part.flatten(0, 1).permute(1, 2, 0).contiguous() for part in (grey[:, :-1], grey[:, 1:]))
    after = F.pad(after, (0, 0, REACH[1], REACH[1], REACH[0], REACH[0]))
    height, width, steps = before.shape
    products = (before * after[y : y + height, x : x + width] for y, x in SHIFTS + REACH)
    sums = [
        one.view(-1, PATCH, width * steps).sum(1).view(height // PATCH, -1, PATCH, steps).sum(2) for one in products
    ]
    return torch.stack(sums).permute(3, 1, 2, 0).contiguous() / PATCH**2


def local_mean(maps: Tensor, side: int) -> Tensor:
    """Over the last two axes. As two matrix products, which on a CPU beat pooling several times over."""
    places = [torch.arange(length, device=maps.device) for length in maps.shape[-2:]]
    down, across = (F.normalize(((at[:, None] - at).abs() <= side // 2).to(maps.dtype), 1) for at in places)
    return down @ maps @ across.T


def agreement(read: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """For each column of [rows, actions]: 1 if equal, 0 by chance, NaN if the logged action never changes.

    This is Lin's concordance, which for a button is Cohen's kappa. Unlike a correlation, it minds a wrong scale.
    """
    if not len(logged):
        return np.full(logged.shape[1], np.nan)
    read, logged = read.astype(np.float64), logged.astype(np.float64)
    by_chance = read.var(0) + logged.var(0) + (read.mean(0) - logged.mean(0)) ** 2
    return 1 - ((read - logged) ** 2).mean(0) / np.where(np.ptp(logged, axis=0) > 0, by_chance, np.nan)


def mean_agreement(read: np.ndarray, logged: np.ndarray) -> float:
    """Over the actions that change; NaN if none does."""
    each = agreement(read, logged)
    return float(np.nanmean(each)) if np.isfinite(each).any() else np.nan
