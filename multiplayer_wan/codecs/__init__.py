"""Between pictures, uint8 RGB [P, n, H, W, 3], and latents [P, channels, F, h, w]."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

# From a chunk and whose views it holds, to pictures on the same device. A view that is left out of a call is
# forgotten, and one that is new starts afresh.
Decoder = Callable[[Tensor, Sequence[int]], Tensor]


class Codec(Protocol):
    def encode(self, frames: np.ndarray) -> Tensor: ...

    def decoder(self, compile: bool = False) -> Decoder:
        """A decoder for one world, to be called with its chunks in order."""
        ...


def to_bytes(values: Tensor) -> Tensor:
    """From a scale of 0 to 255. `values` is overwritten."""
    return values.round_().clamp_(0, 255).to(torch.uint8)


def empty_pictures(latents: Tensor, is_first: bool) -> Tensor:
    """Room for what a chunk of Wan latents decodes to. A world's first latent frame stands for one picture."""
    views, _, frames, height, width = latents.shape
    return latents.new_empty(views, 4 * frames - 3 * is_first, 16 * height, 16 * width, 3, dtype=torch.uint8)
