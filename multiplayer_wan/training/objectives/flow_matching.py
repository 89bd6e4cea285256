"""Flow matching with diffusion forcing: each chunk of a clip has a σ of its own."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from diffsynth.diffusion.flow_match import FlowMatchScheduler
from einops import reduce
from torch import Tensor

from multiplayer_wan.codecs.pixels import stored_to_latents
from multiplayer_wan.generation.sampler import above_minimum, clean_estimate, per_view
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.kv_cache import KVCache
from multiplayer_wan.training.data.clips import Batch
from multiplayer_wan.training.objectives.video import VideoObjective

TIMESTEPS = 1000
HUBER_KNEE = 0.1  # in latents' units: a larger error counts by its size, not its square
EDGE_FALLOFF = 16  # the edge loss is weighted by this power of sigma


def training_schedule(shift: float) -> tuple[Tensor, Tensor]:
    """Wan's training schedule: each timestep's sigma, and its weight in the loss."""
    scheduler = FlowMatchScheduler("Wan")
    scheduler.set_timesteps(TIMESTEPS, training=True, shift=shift)
    return scheduler.sigmas, scheduler.linear_timesteps_weights


class _Clip(NamedTuple):
    """A batch and its draws. Tensors are [B, P, F] unless stated."""

    batch: Batch
    config: ModelConfig
    sigma: Tensor  # of each frame where it is denoised; 0 for a given frame
    is_clean: Tensor  # bool: drawn by `clean_chunks`, or a chunk that is wholly given
    weight: Tensor  # [B, 1, 1]
    present: Tensor
    generators: list[torch.Generator]

    def footage(self, span: slice) -> Tensor:
        return stored_to_latents(self.config, self.batch.latents[:, :, :, span].to(self.sigma.device))

    def noise(self, like: Tensor) -> Tensor:
        """Drawn frame by frame, so that paging does not change it."""
        frames = like[0].unbind(2)
        drawn = [[torch.randn(x.shape, generator=one, device=x.device) for x in frames] for one in self.generators]
        return torch.stack([torch.stack(clip, 2) for clip in drawn])

    def noised(self, latents: Tensor, noise: Tensor, sigma: Tensor, span: slice) -> Tensor:
        return latents.lerp(noise, per_view(sigma)) * per_view(self.present[..., span])

    def shares(self, denoised: Tensor) -> Tensor:
        """Of the loss, for the frames that are `denoised`."""
        scored = self.batch.scored.to(denoised.device) & denoised
        return scored * self.weight / scored.sum((1, 2), keepdim=True).clamp(min=1)


class FlowMatching(VideoObjective):
    """From x = (1 - σ) x0 + σ ε the network predicts x0, or the velocity ε - x0. The loss is w(σ) |error|².

    Chunks that stand as history are shown as sampling shows them: at the model's `history_noise` and, unless the
    recipe's `history` is the footage, with the network's own errors in them. The target is always the footage.
    """

    _is_robust = False

    @cached_property
    def _schedule(self) -> tuple[Tensor, Tensor]:
        sigmas, weights = training_schedule(self._config.shift)
        return above_minimum(self._config, sigmas), weights

    def step(self, batch: list[Batch], number: int) -> dict[str, float]:
        self._is_robust = number >= (1 - self.recipe.robust_share) * self.recipe.steps
        return super().step(batch, number)

    def losses(self, batch: Batch, config: ModelConfig, page: int | None) -> Iterator[Tensor]:
        device, frames = self.network.device, len(batch.controls)
        draws = zip(*(self._draw(seed, config, frames) for seed in batch.seeds), strict=True)
        sigma, is_clean, weight = (torch.stack(column).to(device)[:, None] for column in draws)
        clip = _Clip(
            batch,
            config,
            sigma.expand(batch.scored.shape),
            is_clean.expand(batch.scored.shape),
            weight[..., None],
            present_views(batch, config).to(device),
            [torch.Generator(device).manual_seed(seed) for seed in batch.seeds],
        )
        return self._rollout(clip) if self.recipe.history == "rollout" else self._pages(clip, page or frames)

    def _pages(self, clip: _Clip, page: int) -> Iterator[Tensor]:
        """A page at a time. Later pages read earlier ones' keys but send them no gradient."""
        batch, config, frames = clip.batch, clip.config, len(clip.batch.controls)
        share = clip.shares((clip.sigma > 0) & ~clip.is_clean)
        shown = clip.sigma.masked_fill(clip.is_clean, config.history_noise)
        cache = self._cache(clip, page) if page < frames else None
        for first in range(0, frames, page):
            span = slice(first, first + page)
            controls, sigma = batch.controls[span], clip.sigma[..., span]
            latents = footage = clip.footage(span)
            noise = clip.noise(footage)
            if cache:
                cache.begin(controls)
            if self.recipe.history == "resampled" and self.recipe.clean_chunks:
                noisy = clip.noised(footage, clip.noise(footage), sigma, span)
                with torch.no_grad():
                    prediction = self.forward(noisy, TIMESTEPS * sigma, controls, batch.text, cache).float()
                own = clean_estimate(config, noisy, prediction, per_view(sigma))
                latents = own.where(per_view(clip.is_clean[..., span] & (sigma > 0)), footage)
            noisy = clip.noised(latents, noise, shown[..., span], span)
            prediction = self.forward(noisy, TIMESTEPS * shown[..., span], controls, batch.text, cache, True)
            yield self._loss(config, prediction.float(), footage, noise, sigma, share[..., span])

    def _rollout(self, clip: _Clip) -> Iterator[Tensor]:
        """A chunk at a time through the cache, as in sampling: what the network makes of one is the next one's past.

        Each pass also commits the chunk before, so that gradients reach the keys of history.
        """
        batch, config, chunk = clip.batch, clip.config, clip.config.chunk
        share, cache, past = clip.shares(clip.sigma > 0), self._cache(clip, chunk), clip.footage(slice(0))
        for first in range(0, len(batch.controls), chunk):
            span, before = slice(first, first + chunk), slice(max(0, first - chunk), first)
            controls = batch.controls[before.start : span.stop]
            sigma, footage = clip.sigma[..., span], clip.footage(span)
            noise = clip.noise(footage)
            noisy = clip.noised(footage, noise, sigma, span)
            sigmas = torch.cat([torch.full_like(clip.sigma[..., before], config.history_noise), sigma], -1)
            if first:
                cache.begin(batch.controls[before])
            inputs = torch.cat([past, noisy], 3), TIMESTEPS * sigmas, controls, batch.text
            prediction = self.forward(*inputs, cache, first > 0)[:, :, :, -chunk:].float()
            yield self._loss(config, prediction, footage, noise, sigma, share[..., span])
            own = clean_estimate(config, noisy, prediction.detach(), per_view(sigma))
            past = footage.where(per_view(clip.is_clean[..., span] | (sigma == 0)), own)
            blur = clip.noise(past) if config.history_noise else past
            past = clip.noised(past, blur, torch.full_like(sigma, config.history_noise), span)

    def _cache(self, clip: _Clip, frames: int) -> KVCache:
        network = self.network
        return KVCache(clip.config, clip.batch.controls[:frames], network.device, network.dtype, training=True)

    def _loss(
        self, config: ModelConfig, prediction: Tensor, footage: Tensor, noise: Tensor, sigma: Tensor, share: Tensor
    ) -> Tensor:
        target = footage if config.prediction == "clean" else noise - footage
        # The edge term pulls a prediction away from the mean, which later steps of a sampler would build on.
        edge_loss = self.recipe.edge_loss * sigma**EDGE_FALLOFF if self.recipe.edge_loss else None
        return (errors(prediction, target, edge_loss, config.patch if self._is_robust else None) * share).sum((1, 2))

    def _draw(self, seed: int, config: ModelConfig, frames: int) -> tuple[Tensor, Tensor, Tensor]:
        """One clip's sigma and `is_clean` for each frame, shared by all players, and the factor on its loss."""
        recipe, generator, chunks = self.recipe, torch.Generator().manual_seed(seed + 1), frames // config.chunk
        index = torch.randint(TIMESTEPS, (chunks,), generator=generator)
        is_clean = torch.rand(chunks, generator=generator) < recipe.clean_chunks
        is_clean[-1] = False  # nothing would read it
        is_given = bool(torch.rand((), generator=generator) < recipe.given_first)
        is_clean[0] |= is_given and config.chunk == 1
        is_pure = torch.rand(chunks, generator=generator) < recipe.pure_noise
        sigma, weight = (values[index * ~is_pure] for values in self._schedule)
        weight = weight.masked_fill(is_pure | (not recipe.weighted_loss), 1)  # Wan's weight for pure noise is zero
        sigma, is_clean, weight = (part.repeat_interleave(config.chunk) for part in (sigma, is_clean, weight))
        sigma[0] *= not is_given
        return sigma, is_clean, weight[(sigma > 0) & ~is_clean].mean()


def errors(prediction: Tensor, target: Tensor, edge_loss: Tensor | float | None, patch: int | None = None) -> Tensor:
    """[B, P, F]. With a `patch`, each has the pseudo-Huber loss, which prefers the likelier picture to a blend."""
    squares = (prediction - target).square()
    if patch:
        squares = reduce(squares, "b p c f (r i) (s j) -> b p 1 f r s", "mean", i=patch, j=patch)
        squares = 2 * HUBER_KNEE * ((squares + HUBER_KNEE**2).sqrt() - HUBER_KNEE)
    total = squares.mean((2, 4, 5))
    if edge_loss is None:
        return total
    for side in (4, 5):
        ours, theirs = (picture.diff(dim=side).abs() for picture in (prediction, target))
        total = total + edge_loss * (ours - theirs).square().mean((2, 4, 5))
    return total


def present_views(batch: Batch, config: ModelConfig) -> Tensor:
    """bool [B, P, F]; the other views are blank."""
    return torch.from_numpy(batch.controls.present).mT | config.draws_dead
