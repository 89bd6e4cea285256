"""Between pictures, uint8 RGB [P, n, H, W, 3], and latents [P, channels, F, h, w]."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.codecs.vae_stream import ViewStream, lay_out, pointwise

if TYPE_CHECKING:
    from diffsynth.models.wan_video_vae import WanVideoVAE38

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


def stored_to_latents(config: ModelConfig, stored: Tensor) -> Tensor:
    """Encoded footage keeps pixels as bytes, and the VAE's latents in 16 bits."""
    return (stored.float() - config.pixel_mean) / config.pixel_std if config.codec == "pixels" else stored.float()


class PixelCodec:
    """The latents are the pixels themselves, normalised."""

    def __init__(self, config: ModelConfig, device: torch.device) -> None:
        self._config, self._device = config, device

    def encode(self, frames: np.ndarray) -> Tensor:
        return stored_to_latents(self._config, torch.tensor(frames, device=self._device).permute(0, 4, 1, 2, 3))

    def decoder(self, compile: bool = False) -> Decoder:
        mean, std = self._config.pixel_mean, self._config.pixel_std
        return lambda latents, _: to_bytes(latents * std + mean).permute(0, 2, 3, 4, 1).contiguous()


class WanCodec:
    """The Wan2.2 VAE, one view at a time. The encoder's weights are on the device only while it runs.

    Without `decoding`, the decoder's weights stay on the host until a decoder is asked for.
    """

    def __init__(self, vae: "WanVideoVAE38", decoding: bool = True) -> None:
        self.vae, self._like = vae, vae.model.conv2.weight
        self._mean, self._std = (value.to(self._like.device).view(-1, 1, 1) for value in (vae.mean, vae.std))
        lay_out(vae.model.decoder)
        if self._like.is_cuda:
            vae.model.encoder.cpu()
            vae.model.decoder.to(self._like.device if decoding else "cpu")

    @torch.no_grad()
    def encode(self, frames: np.ndarray) -> Tensor:
        model, resting = self.vae.model, self.vae.model.encoder.state_dict()
        try:
            model.encoder.load_state_dict({key: value.to(self._like) for key, value in resting.items()}, assign=True)
            return torch.cat([model.encode(self._values(view), self.vae.scale) for view in frames]).float()
        finally:
            model.encoder.load_state_dict(resting, assign=True)

    def _values(self, view: np.ndarray) -> Tensor:
        return (torch.tensor(view).to(self._like.device).permute(3, 0, 1, 2)[None] / 127.5).sub_(1).to(self._like)

    def decoder(self, compile: bool = False) -> Decoder:
        """Large convolutions take most of its time, so `compile` changes nothing."""
        self.vae.model.decoder.to(self._like.device)
        streams: dict[int, ViewStream] = {}
        is_first = True

        @torch.no_grad()
        def decode(latents: Tensor, players: Sequence[int]) -> Tensor:
            nonlocal streams, is_first
            pictures = empty_pictures(latents, is_first)
            streams = {player: streams[player] for player in players if player in streams}
            for player, view, slots in zip(players, latents, pictures, strict=True):
                frames = pointwise(self.vae.model.conv2, (view.transpose(0, 1) * self._std + self._mean).to(self._like))
                if player not in streams:
                    streams[player] = ViewStream(self.vae.model.decoder)
                    if not is_first:  # it is shown its first latent frame twice, since a first one gives one picture
                        streams[player].decode(frames[:1])
                patches = (patch for frame in frames.split(1) for patch in streams[player].decode(frame))
                for slot, patch in zip(slots, patches, strict=True):
                    values = rearrange(patch, "1 (c column row) h w -> (h row) (w column) c", row=2, column=2)
                    slot.copy_(to_bytes((values.float() + 1) * 127.5))
            is_first = False
            return pictures

        return decode
