"""Fits the text embedding to tell the weathers apart, before the video model is trained.

That takes seconds. The video's own loss meets a few captions a step, and goes on blending weathers for hours.
"""

import numpy as np
import torch
from torch import nn

from multiplayer_wan.training.data.clips import with_text_noise
from multiplayer_wan.training.data.encoding import read_caption
from multiplayer_wan.training.data.weather import CAPTIONS
from multiplayer_wan.training.setup import Setup

BATCH, RATE = 128, 2e-3


def fit_text_embedding(embedding: nn.Module, setup: Setup) -> None:
    """Each weather's captions go to one random token, and the empty caption to another. It is then frozen."""
    groups = [*CAPTIONS.values(), [""]]
    rows = torch.stack([read_caption(setup, caption).float() for captions in groups for caption in captions])
    labels = torch.arange(len(groups)).repeat_interleave(torch.tensor([len(captions) for captions in groups]))
    random, steps = np.random.default_rng(setup.recipe.seed), setup.recipe.weather_word_steps
    tokens = torch.from_numpy(random.standard_normal((len(groups), setup.config.dim), np.float32))
    optimizer = torch.optim.AdamW(embedding.float().requires_grad_().parameters(), RATE)
    for step in range(steps):
        chosen = [*random.integers(len(rows), size=BATCH).tolist(), -1]
        noisy = with_text_noise(rows[chosen], setup.recipe.text_noise, random)
        # The distance, not its square: a doubtful caption then gets the likelier weather instead of a blend.
        (embedding(noisy)[:, 0] - tokens[labels[chosen]]).norm(dim=1).mean().backward()
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / steps)
        optimizer.step()
        optimizer.zero_grad()
    embedding.requires_grad_(False)
