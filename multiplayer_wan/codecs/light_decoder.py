"""A small streaming decoder of Wan2.2 latents, with the architecture of `taew2_2`.

Activations are [V views, T frames, height, width, channels], so every convolution runs channels-last.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from multiplayer_wan.codecs import Decoder, empty_pictures, to_bytes
from multiplayer_wan.model.backends.compile import compiled

LATENT_CHANNELS = 48
UPSCALERS = ((256, 128, 1), (128, 64, 2), (64, 64, 2))  # channels in, channels out, frames made of each frame
BLOCKS = 3  # in each upscaler
PATCH_VALUES = 12  # at the last upscaler's scale, a pixel stands for 2 by 2 of RGB
BATCH_CELLS = 15 * 22 * 40  # latent cells decoded at once: five views' chunks at 640x352, about 0.5 GiB in 16 bits


def _framewise(convolution: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return convolution(x.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).unflatten(0, x.shape[:2])


class Block(nn.Module):
    """A residual block that sees each frame beside the one before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(inputs * width, width, 3, padding=1) for inputs in (2, 1, 1))

    def forward(self, x: Tensor, previous: Tensor) -> Tensor:
        first, second, third = self.convolutions
        pairs = torch.cat([x, torch.cat([previous, x[:, :-1]], 1)], -1)
        return _framewise(third, _framewise(second, _framewise(first, pairs).relu_()).relu_()).add_(x).relu_()


class Upscaler(nn.Module):
    """Blocks, then a step to twice the height and width and `frames` frames for each one.

    Each 2 by 2 window gives the four new pixels around its centre, so that step's outputs are cells of
    [frame, row, column, channel] which overhang the picture by a pixel on every side.
    """

    def __init__(self, width: int, next_width: int, frames: int) -> None:
        super().__init__()
        self.frames = frames
        self.blocks = nn.ModuleList(Block(width) for _ in range(BLOCKS))
        self.enlarge = nn.Conv2d(width, frames * 4 * next_width, 2, padding=1, bias=False)

    def through_blocks(self, x: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        """`cache` is each block's last input, [V, BLOCKS, height, width, channels]."""
        last_inputs = []
        for block, previous in zip(self.blocks, cache.split(1, 1), strict=True):
            last_inputs.append(x[:, -1].clone())
            x = block(x, previous)
        return x, torch.stack(last_inputs, 1)

    def enlarged(self, x: Tensor) -> Tensor:
        x = _framewise(self.enlarge, x).unflatten(-1, (self.frames, 2, 2, -1))
        x = rearrange(x, "v t h w frame row column c -> v (t frame) (h row) (w column) c")
        return x[:, :, 1:-1, 1:-1].contiguous()


class LightDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(LATENT_CHANNELS, UPSCALERS[0][0], 3, padding=1)
        self.upscalers = nn.ModuleList(Upscaler(*sizes) for sizes in UPSCALERS)
        # It reads the last upscaler's cells as they are, which spares reordering the largest tensor of all.
        self.head = nn.Conv2d(4 * UPSCALERS[-1][1], 4 * PATCH_VALUES, 2)

    def forward(self, latents: Tensor, caches: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """From [V, 48, F, h, w] and each upscaler's cache, to uint8 [V, 4F, H, W, 3] and the next caches."""
        x = (torch.tanh(latents / 3) * 3).permute(0, 2, 3, 4, 1).to(self.stem.weight.dtype).contiguous()
        x, remembered = _framewise(self.stem, x).relu_(), []
        upscaler: Any
        for index, (upscaler, cache) in enumerate(zip(self.upscalers, caches, strict=True), 1):
            x, cache = upscaler.through_blocks(x, cache)
            remembered.append(cache)
            if index < len(UPSCALERS):
                x = upscaler.enlarged(x)
        drawn = torch.stack([self._draw(x, kernel) for kernel in upscaler.enlarge.weight.chunk(upscaler.frames)], 2)
        pattern = "v t frame h w (row column c y x) -> v (t frame) (h row y) (w column x) c"
        return rearrange(drawn, pattern, row=2, column=2, y=2, x=2), remembered

    def _draw(self, x: Tensor, kernel: Tensor) -> Tensor:
        cells = _framewise(partial(F.conv2d, weight=kernel, padding=1), x).relu_().unflatten(-1, (2, 2, -1))
        for edge in (0, -1):  # the overhang stands for the head's zero padding
            cells[:, :, edge, :, edge].zero_()
            cells[:, :, :, edge, :, edge].zero_()
        return to_bytes(_framewise(self.head, cells.flatten(-3)).float().mul_(255))

    def decoder(self, compile: bool = False) -> Decoder:
        """A decoder for one world, to be called with its chunks in order."""
        self.to(memory_format=torch.channels_last)
        step = compiled(LightDecoder.forward) if compile else LightDecoder.forward
        caches: dict[int, Sequence[Tensor]] = {}
        is_first = True

        @torch.no_grad()
        def decode(latents: Tensor, players: Sequence[int]) -> Tensor:
            nonlocal caches, is_first
            views, _, frames, height, width = latents.shape
            pictures = empty_pictures(latents, is_first)
            caches = {player: caches.get(player) or self._blank_cache(height, width) for player in players}
            for batch in _even_batches(views, BATCH_CELLS // (frames * height * width)):
                before = [torch.stack(upscaler) for upscaler in zip(*map(caches.get, players[batch]), strict=True)]
                drawn, after = step(self, latents[batch].contiguous(), before)
                pictures[batch] = drawn[:, -pictures.shape[1] :]
                caches.update(zip(players[batch], zip(*after, strict=True), strict=True))
            is_first = False
            return pictures

        return decode

    def _blank_cache(self, height: int, width: int) -> list[Tensor]:
        zeros = self.stem.weight.new_zeros
        return [zeros(BLOCKS, height << index, width << index, sizes[0]) for index, sizes in enumerate(UPSCALERS)]


def _even_batches(count: int, most: int) -> list[slice]:
    """As few as will do, of one size where that is possible, since each size is compiled by itself."""
    batches = ceil(count / max(1, most))
    return [slice(count * index // batches, count * (index + 1) // batches) for index in range(batches)]
