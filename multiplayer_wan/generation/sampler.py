"""Flow-matching sampling of one chunk. Latents are [B, V, channels, F, h, w], for V views and F frames.

At noise level σ a chunk is x = (1 - σ) x0 + σ ε. From σ = 1, each step of a solver moves it towards the network's
estimate of x0. With classifier-free guidance (CFG) of strength w, that is positive + (w - 1) (positive - negative).
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import torch
from diffsynth.diffusion.flow_match import FlowMatchScheduler
from torch import Tensor

from multiplayer_wan.generation.passes import CachedPasses
from multiplayer_wan.generation.solvers import Solver, euler_step, unipc_weights
from multiplayer_wan.model.backends.view_parallel import ViewSplit
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.transformer import Transformer


def above_minimum(config: ModelConfig, sigmas: Tensor) -> Tensor:
    """Wan's sigmas, squeezed into the range that the model uses."""
    return sigmas + config.sigma_min * (1 - sigmas)


def schedule(config: ModelConfig, steps: int) -> tuple[Tensor, Tensor]:
    """The sigmas and the timesteps that the network is told, from pure noise down, without the final zero."""
    sigmas = above_minimum(config, FlowMatchScheduler.set_timesteps_wan(steps, shift=config.shift)[0])
    return sigmas, (1000 * sigmas).floor() if config.truncate_timesteps else 1000 * sigmas


def clean_estimate(
    config: ModelConfig, latents: Tensor, prediction: Tensor, sigma: float | Tensor, clamp: bool = True
) -> Tensor:
    """x0. Pixels are held to their range, or the model would be shown values that no footage has."""
    clean = prediction if config.prediction == "clean" else latents - sigma * prediction
    if config.codec != "pixels" or not clamp:
        return clean
    return clean.clamp(*((value - config.pixel_mean) / config.pixel_std for value in (0, 255)))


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


class Method(NamedTuple):
    """How a chunk is sampled."""

    steps: int
    guidance: float = 1.0
    solver: Solver = "euler"
    guided_steps: int | None = None  # the first so many run the negative prompt; None: all

    def passes(self, config: ModelConfig) -> int:
        """For each chunk of a view, commits included."""
        guided, commits = min(self.steps, self.guided_steps or self.steps), config.commits(self.steps)
        return self.steps + commits + (self.guidance != 1) * (guided + (commits or guided < self.steps))


class Sampler:
    """For each chunk: `begin`, then `sample` or `step` after `step`, then `commit`."""

    def __init__(self, branches: Sequence[Passes], config: ModelConfig, method: Method) -> None:
        """The first branch has the captions. For CFG, a second has the negative prompt."""
        self._branches, self._config, self._method = branches, config, method
        sigmas, timesteps = schedule(config, method.steps)
        self.sigmas, self.timesteps = [*sigmas.tolist(), 0.0], timesteps.tolist()
        self._weights = unipc_weights(tuple(self.sigmas)).tolist() if method.solver == "unipc" else None

    @classmethod
    def cached(
        cls,
        transformer: Transformer,
        first: Controls,
        texts: Sequence[Tensor],
        method: Method,
        compile: bool = False,
        split: ViewSplit | None = None,
    ) -> Self:
        """`first` is any chunk, for its shapes. `texts` [B, V, tokens, width] are captions and negatives, if any."""
        read: list[Tensor | None] = [*texts[: 1 + (method.guidance != 1)]] or [None]
        branches = [CachedPasses(transformer, first, text, compile, split) for text in read]
        return cls(branches, transformer.config, method)

    def begin(self, controls: Controls) -> None:
        for branch in self._branches:
            branch.begin(controls)

    def predict(self, latents: Tensor, timesteps: Tensor, keep: bool = False, guides: bool = True) -> Tensor:
        """With `keep`, every branch runs, since each needs the chunk in its cache."""
        prediction = self._branches[0].predict(latents, timesteps, keep).to(torch.float32, copy=True)
        if len(self._branches) > 1 and (guides or keep):
            negative = self._branches[1].predict(latents, timesteps, keep).float()
            return negative.lerp(prediction, self._method.guidance) if guides else prediction
        return prediction

    def step(
        self, number: int, latents: Tensor, noisy: Tensor, free: Tensor, keep: bool, terms: list[Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The next latents, and the prediction. Only `noisy` frames have a timestep, and only `free` ones move.

        A multistep solver adds to `terms`, which start as the chunk's first latents.
        """
        guides = number < (self._method.guided_steps or self._method.steps)
        prediction = self.predict(latents, (noisy * self.timesteps[number]).expand(free.shape), keep, guides)
        clean = clean_estimate(self._config, latents, prediction.detach(), self.sigmas[number])
        if self._weights and terms:
            terms.append(clean)
            moved = torch.zeros_like(clean)
            for term, weight in zip(terms, self._weights[number], strict=False):
                moved.add_(term, alpha=weight)
        else:
            moved = euler_step(latents, clean, *self.sigmas[number : number + 2])
        return moved.where(per_view(free), latents), prediction

    def sample(self, noise: Tensor, given: Tensor, shown: Tensor, history_noise: Tensor) -> Sample:
        """`given` holds the leading frames that are known. Views that are not `shown`, bool [B, V, F], stay zero."""
        config, known, frames = self._config, given.shape[3], noise.shape[3]
        latents = torch.cat([given, noise[:, :, :, known:]], 3) * per_view(shown)
        noisy, steps = torch.arange(frames, device=noise.device) >= known, len(self.timesteps) * (known < frames)
        is_cached = steps > 0 and not config.commits(steps)
        finite, free, terms = torch.ones(steps, dtype=torch.bool, device=noise.device), shown & noisy, [latents]
        for number in range(steps):
            before = latents
            latents, prediction = self.step(number, latents, noisy, free, is_cached and number == steps - 1, terms)
            finite[number] = (latents.sum() + prediction.sum()).isfinite()  # clamping would hide an infinite pixel
        if is_cached:
            return Sample(latents, finite, History(before, noisy * self.timesteps[-1]), is_cached)
        noised = latents.lerp(history_noise * per_view(shown), config.history_noise)
        return Sample(latents, finite, History(noised, 1000 * config.history_noise), is_cached)

    def commit(self, history: History) -> None:
        """The pass that puts a finished chunk in the KV cache."""
        for branch in self._branches:
            branch.commit(*history)
