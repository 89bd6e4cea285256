"""The codec of small models, whose latents are the pixels themselves."""

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.codecs import Decoder, to_bytes
from multiplayer_wan.model.config import ModelConfig


def stored_to_latents(config: ModelConfig, stored: Tensor) -> Tensor:
    """Encoded footage keeps pixels as bytes, and the VAE's latents in 16 bits."""
    return (stored.float() - config.pixel_mean) / config.pixel_std if config.codec == "pixels" else stored.float()


class PixelCodec:
    def __init__(self, config: ModelConfig, device: torch.device) -> None:
        self._config, self._device = config, device

    def encode(self, frames: np.ndarray) -> Tensor:
        return stored_to_latents(self._config, torch.tensor(frames, device=self._device).permute(0, 4, 1, 2, 3))

    def decoder(self, compile: bool = False) -> Decoder:
        mean, std = self._config.pixel_mean, self._config.pixel_std
        return lambda latents, _: to_bytes(latents * std + mean).permute(0, 2, 3, 4, 1).contiguous()
