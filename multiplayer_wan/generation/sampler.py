"""Flow-matching sampling of one chunk after another. Latents here are one world's: [P, channels, F, h, w]."""

from typing import NamedTuple

import torch
from diffsynth.diffusion.flow_match import FlowMatchScheduler
from torch import Tensor

from multiplayer_wan.generation.passes import CachedPasses
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.backends.view_parallel import ViewSplit
from multiplayer_wan.model.transformer import Transformer


def schedule(config: ModelConfig, steps: int) -> tuple[Tensor, Tensor]:
    """The noise levels and the timesteps that the network is told, from pure noise down, without the final zero."""
    sigmas, timesteps = FlowMatchScheduler.set_timesteps_wan(steps, shift=config.shift)
    return sigmas, timesteps.floor() if config.truncate_timesteps else timesteps


def clean_estimate(config: ModelConfig, latents: Tensor, prediction: Tensor, sigma: float | Tensor) -> Tensor:
    """x0. Pixels are held to their range, or the model would be shown values that no footage has."""
    clean = prediction if config.prediction == "clean" else latents - sigma * prediction
    if config.codec != "pixels":
        return clean
    return clean.clamp(*((level - config.pixel_mean) / config.pixel_std for level in (0, 255)))


def euler_step(config: ModelConfig, latents: Tensor, prediction: Tensor, sigma: float, next_sigma: float) -> Tensor:
    """One Euler step."""
    return clean_estimate(config, latents, prediction, sigma).lerp(latents, next_sigma / sigma)


class Kept(NamedTuple):
    """What the cache is given of a chunk."""

    latents: Tensor
    timesteps: Tensor | float


class Sampler:
    """After each chunk, `kept` is what later chunks see of it, and `finite` says of each step whether it stayed so."""

    def __init__(
        self,
        transformer: Transformer,
        text: Tensor | None = None,
        negative_text: Tensor | None = None,
        *,
        steps: int,
        guidance: float = 1.0,
        compile: bool = False,
        shares: ViewSplit | None = None,
    ) -> None:
        """Texts are [P, tokens, text width]. Guidance needs both, and runs them as one batch."""
        self._transformer, self._compile, self._guidance, self._shares = transformer, compile, guidance, shares
        guided = negative_text is not None and guidance != 1
        texts = [branch for branch in (text, negative_text if guided else None) if branch is not None]
        self._text = torch.stack(texts) if texts else None
        self._branches = max(1, len(texts))
        sigmas, timesteps = schedule(transformer.config, steps)
        self._sigmas, self._timesteps = [*sigmas.tolist(), 0.0], timesteps.tolist()
        self._history_noise = torch.Generator(transformer.device).manual_seed(1)
        self._passes: CachedPasses | None = None
        self._uncommitted: Kept | None = None

    @torch.no_grad()
    def sample(
        self,
        controls: Controls,
        noise: Tensor,
        given: Tensor | None = None,
        blank: Tensor | None = None,
        history_noise: Tensor | None = None,
    ) -> Tensor:
        """The next chunk. `given` holds its leading frames if known; views marked in `blank` [P, F] stay zero."""
        passes, config, device = self._begin(controls), self._transformer.config, self._transformer.device
        known = 0 if given is None else given.shape[2]
        latents = noise.to(device, torch.float32, copy=True)
        if given is not None:
            latents[:, :, :known] = given
        if blank is not None:
            blank = blank.to(device)[:, None, :, None, None]
            latents.masked_fill_(blank, 0)
        noisy = (torch.arange(len(controls), device=device) >= known).float()

        timesteps = self._timesteps if known < len(controls) else []
        commits = config.commit or len(timesteps) < 2  # the keys of pure noise would tell later chunks nothing
        self.finite = torch.ones(len(timesteps), dtype=torch.bool, device=device)
        for step, timestep in enumerate(timesteps):
            if keep := not commits and step == len(timesteps) - 1:
                self.kept = Kept(latents.clone(), noisy * timestep)
            prediction, *negative = passes.predict(latents, noisy * timestep, keep).float()
            if negative:
                prediction = negative[0].lerp(prediction, self._guidance)
            latents[:, :, known:] = euler_step(config, latents, prediction, *self._sigmas[step : step + 2])[:, :, known:]
            if blank is not None:
                latents.masked_fill_(blank, 0)
            self.finite[step] = latents.sum().isfinite()
        if commits:
            self.kept = self._uncommitted = Kept(latents.clone(), 1000 * config.history_noise)
        if commits and config.history_noise:
            if history_noise is None:
                history_noise = torch.randn(latents.shape, generator=self._history_noise, device=device)
            fresh = history_noise if blank is None else history_noise.masked_fill(blank, 0)
            self.kept.latents.lerp_(fresh, config.history_noise)
        return latents

    @torch.no_grad()
    def recall(self, controls: Controls, kept: Kept) -> None:
        """Take a chunk that another sampler made as the next of the past."""
        self._begin(controls).commit(*kept)

    @torch.no_grad()
    def commit(self) -> None:
        """Unless called, this waits for the next chunk: the picture is out sooner, and the last is spared it."""
        if self._passes and self._uncommitted:
            self._passes.commit(*self._uncommitted)
        self._uncommitted = None

    def _begin(self, controls: Controls) -> CachedPasses:
        controls = Controls.join([controls] * self._branches, axis=0)
        if self._passes is None:
            self._passes = CachedPasses(self._transformer, controls, self._text, self._compile, self._shares)
        else:
            self.commit()
            self._passes.begin(controls)
        return self._passes
