"""Flow-matching sampling of one chunk. Latents are [B, V, channels, F, h, w], for V views and F frames.

At noise level σ a chunk is x = (1 - σ) x0 + σ ε. From σ = 1, each Euler step moves it along the straight line to
the network's estimate of x0: x' = x0 + (σ' / σ) (x - x0). With classifier-free guidance (CFG) of strength w, the
prediction is negative + w (positive - negative).
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import torch
from diffsynth.diffusion.flow_match import FlowMatchScheduler
from torch import Tensor

from multiplayer_wan.generation.passes import CachedPasses
from multiplayer_wan.model.backends.view_parallel import ViewSplit
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.transformer import Transformer


def schedule(config: ModelConfig, steps: int) -> tuple[Tensor, Tensor]:
    """The sigmas and the timesteps that the network is told, from pure noise down, without the final zero."""
    sigmas, timesteps = FlowMatchScheduler.set_timesteps_wan(steps, shift=config.shift)
    return sigmas, timesteps.floor() if config.truncate_timesteps else timesteps


def clean_estimate(config: ModelConfig, latents: Tensor, prediction: Tensor, sigma: float | Tensor) -> Tensor:
    """x0. Pixels are held to their range, or the model would be shown values that no footage has."""
    clean = prediction if config.prediction == "clean" else latents - sigma * prediction
    if config.codec != "pixels":
        return clean
    return clean.clamp(*((value - config.pixel_mean) / config.pixel_std for value in (0, 255)))


def euler_step(config: ModelConfig, latents: Tensor, prediction: Tensor, sigma: float, next_sigma: float) -> Tensor:
    return clean_estimate(config, latents, prediction, sigma).lerp(latents, next_sigma / sigma)


def per_view(values: Tensor) -> Tensor:
    """[B, V, F] against latents."""
    return values[:, :, None, :, None, None]


class Passes(Protocol):
    """A network with its KV cache."""

    def begin(self, controls: Controls) -> None: ...
    def predict(self, latents: Tensor, timesteps: Tensor, keep: bool = False) -> Tensor: ...
    def commit(self, latents: Tensor, timesteps: Tensor | float) -> None: ...


class History(NamedTuple):
    """A finished chunk as later ones are shown it."""

    latents: Tensor
    timesteps: Tensor | float  # alike for all views


class Sample(NamedTuple):
    latents: Tensor
    finite: Tensor  # bool [steps]: whether the latents were still finite after each
    history: History
    is_cached: bool  # the last step kept its keys, so the chunk needs no commit


class Sampler:
    """For each chunk: `begin`, then `sample` or `step` after `step`, then `commit`."""

    def __init__(self, passes: Passes, config: ModelConfig, steps: int, guidance: float | None = None) -> None:
        """With `guidance`, the passes run each batch twice over: with the captions, then with the negative prompt."""
        self._passes, self._config, self._guidance = passes, config, guidance
        self._branches = 1 if guidance is None else 2
        sigmas, timesteps = schedule(config, steps)
        self.sigmas, self.timesteps = [*sigmas.tolist(), 0.0], timesteps.tolist()

    @classmethod
    def cached(
        cls,
        transformer: Transformer,
        first: Controls,
        texts: Sequence[Tensor],
        steps: int,
        guidance: float = 1.0,
        compile: bool = False,
        split: ViewSplit | None = None,
    ) -> Self:
        """`first` is any chunk, for its shapes. `texts` [B, V, tokens, width] are captions and negatives, if any."""
        texts = texts[:1] if guidance == 1 else texts
        first, text = Controls.join([first] * max(1, len(texts)), axis=0), torch.cat([*texts]) if texts else None
        passes = CachedPasses(transformer, first, text, compile, split)
        return cls(passes, transformer.config, steps, guidance if len(texts) > 1 else None)

    def begin(self, controls: Controls) -> None:
        self._passes.begin(Controls.join([controls] * self._branches, axis=0))

    def step(self, number: int, latents: Tensor, noisy: Tensor, free: Tensor, keep: bool) -> tuple[Tensor, Tensor]:
        """The next latents, and the prediction. Only `noisy` frames have a timestep, and only `free` ones move."""
        timesteps = (noisy * self.timesteps[number]).expand(free.shape)
        predictions = self._passes.predict(self._branched(latents), self._branched(timesteps), keep).float()
        prediction, *negative = predictions.chunk(self._branches)
        if self._guidance is not None:
            prediction = negative[0].lerp(prediction, self._guidance)
        moved = euler_step(self._config, latents, prediction.detach(), *self.sigmas[number : number + 2])
        return moved.where(per_view(free), latents), prediction

    def sample(self, noise: Tensor, given: Tensor, shown: Tensor, history_noise: Tensor) -> Sample:
        """`given` holds the leading frames that are known. Views that are not `shown`, bool [B, V, F], stay zero."""
        config, known, frames = self._config, given.shape[3], noise.shape[3]
        latents = torch.cat([given, noise[:, :, :, known:]], 3) * per_view(shown)
        noisy, steps = torch.arange(frames, device=noise.device) >= known, len(self.timesteps) * (known < frames)
        is_cached = not config.commit and steps > 1  # the keys of pure noise would tell later chunks nothing
        finite, free = torch.ones(steps, dtype=torch.bool, device=noise.device), shown & noisy
        for number in range(steps):
            before = latents
            latents, prediction = self.step(number, latents, noisy, free, keep=is_cached and number == steps - 1)
            finite[number] = (latents.sum() + prediction.sum()).isfinite()  # clamping would hide an infinite pixel
        if is_cached:
            return Sample(latents, finite, History(before, noisy * self.timesteps[-1]), is_cached)
        noised = latents.lerp(history_noise * per_view(shown), config.history_noise)
        return Sample(latents, finite, History(noised, 1000 * config.history_noise), is_cached)

    def commit(self, history: History) -> None:
        """The pass that puts a finished chunk in the KV cache."""
        self._passes.commit(self._branched(history.latents), history.timesteps)

    def _branched(self, values: Tensor) -> Tensor:
        return torch.cat([values] * self._branches) if self._branches > 1 else values
