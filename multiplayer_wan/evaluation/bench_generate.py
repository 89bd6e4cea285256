"""A whole clip at full size with random weights: guidance, sampling and the stock VAE, from a scene to pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.checkpoint.wan import empty_vae
from multiplayer_wan.evaluation.bench_groups import crowd
from multiplayer_wan.evaluation.bench_pass import random_text
from multiplayer_wan.evaluation.timing import device_name, peak_gib, random_transformer, randomized, seconds
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.generation.world_model import WorldModel
from multiplayer_wan.model.codec import WanCodec
from multiplayer_wan.model.config import PUBLISHED
from multiplayer_wan.world.state import Actions


class _WithRandomText(WorldModel):
    def encode_text(self, captions: Sequence[str]) -> Tensor:
        return random_text(self.config, len(captions))[0]


def bench_generate(players: int, frames: int, steps: int, device: torch.device, seed: int = 0) -> dict[str, Any]:
    """The time includes compiling. Loading weights, encoding text and writing video files are left out."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    model, vae = _WithRandomText(random_transformer(PUBLISHED, device), OPENCS2), empty_vae()
    randomized(vae.model.bfloat16(), device)
    model.codec = WanCodec(vae)
    actions = Actions(*(random.random((players, frames, size), np.float32).round() for size in (PUBLISHED.buttons, 2)))
    first = random.integers(256, size=(players, 1, *PUBLISHED.size, 3), dtype=np.uint8)
    states = crowd(players, frames, random)
    scene = Scene(OPENCS2, first, actions, states, states[:0], ("a caption",) * players)

    chunks = model.stream(scene, steps=steps, compile=True)
    count = -(-PUBLISHED.latent_frames(frames) // PUBLISHED.chunk)
    times = [seconds(lambda: next(chunks), device) for _ in range(count)]
    return {
        "device": device_name(device),
        "players": players,
        "frames": frames,
        "steps": steps,
        "seconds": sum(times),
        "first_chunk_seconds": times[0],
        "last_chunk_seconds": times[-1],
        "peak_gib": peak_gib(device),
    }
