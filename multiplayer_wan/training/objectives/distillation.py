"""Few steps and no guidance: the student samples a clip, and the teacher shows where each step should have ended."""

from collections.abc import Iterator

import torch
from torch import Tensor

from multiplayer_wan.generation.sampler import euler_step, schedule
from multiplayer_wan.codecs import stored_to_latents
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.kv_cache import Ring
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.training.data.clips import Batch
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.objectives.flow_matching import Forward, HeldKeys, errors, per_view, present_views
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.objectives.teacher import Teacher, history_level


def prediction_for(config: ModelConfig, latents: Tensor, end: Tensor, sigma: float, next_sigma: float) -> Tensor:
    """The prediction with which `denoised` would step from `latents` to `end`."""
    velocity = (end - latents) / (next_sigma - sigma)
    return latents - sigma * velocity if config.prediction == "clean" else velocity


class Distillation:
    def __init__(self, forward: Forward, student: Network, teacher: Transformer, recipe: Recipe) -> None:
        self._forward, self._student, self._teacher, self._recipe = forward, student, teacher, recipe

    def losses(self, batch: Batch, config: ModelConfig, page: int | None) -> Iterator[Tensor]:
        """One part for each step of each chunk. No gradient passes between them, so memory is that of one pass."""
        device, chunk, frames = self._student.device, config.chunk, len(batch.controls)
        sigmas, timesteps = schedule(config, config.steps)
        levels, substeps = [*sigmas.tolist(), 0.0], self._teacher.config.steps // config.steps
        timed = self._generated(batch).to(device)
        present = present_views(batch, config).to(device)
        scored = batch.scored.to(device) & timed
        share = scored / (config.steps * scored.sum((1, 2), keepdim=True).clamp(min=1))
        first_frame = stored_to_latents(config, batch.latents[:, :, :, :1].to(device))
        generators = [torch.Generator(device).manual_seed(seed) for seed in batch.seeds]

        def noise(span: slice) -> Tensor:
            shape = (batch.latents.shape[1], config.channels, chunk, *config.latent_size)
            drawn = torch.stack([torch.randn(shape, generator=one, device=device) for one in generators])
            return drawn * per_view(present[..., span])

        ring, held = Ring(config, batch.controls[:chunk], device, self._student.dtype), HeldKeys()
        teacher = Teacher(self._teacher, batch.controls[:chunk], batch.text, batch.negative, self._student.compiled)
        for first in range(0, frames, chunk):
            span = slice(first, first + chunk)
            controls, free = batch.controls[span], per_view(timed[..., span] & present[..., span])
            latents = noise(span).where(per_view(timed[..., span]), first_frame * per_view(present[..., span]))
            ring.begin(controls)
            for step, timestep in enumerate(timesteps.tolist()):
                fine_steps, jump = range(step * substeps, (step + 1) * substeps), levels[step : step + 2]
                end = teacher.integrate(latents, free, timed[..., span], fine_steps)
                keep = held if not config.commit and step == config.steps - 1 else None
                prediction = self._forward(latents, timed[..., span] * timestep, controls, batch.text, ring, keep)
                error = errors(prediction.float(), prediction_for(config, latents, end, *jump), self._recipe.edge_loss)
                yield (error * share[..., span]).sum((1, 2))
                latents = euler_step(config, latents, prediction.detach().float(), *jump).where(free, latents)
            if span.stop == frames:
                return
            history_noise = noise(span)
            teacher.advance(latents, history_noise, batch.controls[span.stop : span.stop + chunk])
            if config.commit:
                sigma, timestep = history_level(config)
                history, told = latents.lerp(history_noise, sigma), torch.full_like(share[..., span], timestep)
                with torch.no_grad():
                    self._forward(history, told, controls, batch.text, ring, held)
            held.move_to(ring)

    def _generated(self, batch: Batch) -> Tensor:
        """bool [B, P, F]: every frame but the given first ones."""
        generated = torch.ones_like(batch.scored)
        for clip, seed in zip(generated, batch.seeds, strict=True):
            clip[:, 0] = torch.rand((), generator=torch.Generator().manual_seed(seed + 1)) >= self._recipe.given_first
        return generated
