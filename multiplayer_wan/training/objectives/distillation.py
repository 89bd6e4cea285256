"""Few steps and no guidance: the student samples a clip, and the teacher shows where each step should have ended.

Where the student steps from σ to σ', the teacher takes the same latents there in many guided steps. The loss is the
squared distance from the student's prediction to the one whose Euler step would have landed where the teacher did.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.distributed.tensor import DTensor

from multiplayer_wan.codecs.pixels import stored_to_latents
from multiplayer_wan.generation.sampler import History, Sampler, per_view
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.kv_cache import KVCache
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.training.data.clips import Batch
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.objectives.flow_matching import errors, present_views
from multiplayer_wan.training.objectives.video import VideoObjective
from multiplayer_wan.training.recipe import Recipe


def prediction_for(config: ModelConfig, latents: Tensor, end: Tensor, sigma: float, next_sigma: float) -> Tensor:
    """The prediction with which `euler_step` would go from `latents` to `end`."""
    velocity = (end - latents) / (next_sigma - sigma)
    return latents - sigma * velocity if config.prediction == "clean" else velocity


def frozen_teacher(config: ModelConfig, start: Mapping[str, Tensor], student: Network) -> Transformer:
    """The weights that the student does not train are the student's own tensors, so LoRA costs no second copy."""
    shared = {
        name.replace(".base_layer", ""): weight
        for name, weight in student.transformer.named_parameters()
        if not (weight.requires_grad or isinstance(weight, DTensor))
    }
    with torch.device("meta"):
        teacher = Transformer(config).requires_grad_(False)
    weights = {
        name: shared[name] if name in shared else start[name].to(student.device, student.dtype, copy=True)
        for name in teacher.state_dict()
    }
    teacher.load_state_dict(weights, assign=True)
    return teacher.eval()


@dataclass
class _TrainedPasses:
    """What a `Sampler` needs of a network, with gradients."""

    forward: torch.nn.Module
    cache: KVCache
    text: Tensor | None

    def begin(self, controls: Controls) -> None:
        self.cache.begin(controls)
        self._controls = controls

    def predict(self, latents: Tensor, timesteps: Tensor, keep: bool = False) -> Tensor:
        return self.forward(latents, timesteps, self._controls, self.text, self.cache, keep)

    @torch.no_grad()
    def commit(self, latents: Tensor, timesteps: Tensor | float) -> None:
        self.predict(latents, torch.zeros_like(latents[:, :, 0, :, 0, 0]) + timesteps, keep=True)


class Distillation(VideoObjective):
    def __init__(
        self, network: Network, recipe: Recipe, accelerator: Accelerator | None = None, *, teacher: Transformer
    ) -> None:
        super().__init__(network, recipe, accelerator)
        self._teacher = teacher

    def losses(self, batch: Batch, config: ModelConfig, page: int | None) -> Iterator[Tensor]:
        """One part for each step of each chunk. No gradient passes between them, so memory is that of one pass."""
        device, chunk, frames, theirs = self.network.device, config.chunk, len(batch.controls), self._teacher.config
        noisy, present = self._generated(batch).to(device), present_views(batch, config).to(device)
        scored = batch.scored.to(device) & noisy
        share = scored / (config.steps * scored.sum((1, 2), keepdim=True).clamp(min=1))
        first_frame = stored_to_latents(config, batch.latents[:, :, :, :1].to(device))
        generators = [torch.Generator(device).manual_seed(seed) for seed in batch.seeds]

        def noise(span: slice) -> Tensor:
            shape = (batch.latents.shape[1], config.channels, chunk, *config.latent_size)
            drawn = torch.stack([torch.randn(shape, generator=one, device=device) for one in generators])
            return drawn * per_view(present[..., span])

        cache = KVCache(config, batch.controls[:chunk], device, self.network.dtype, training=True)
        student = Sampler(_TrainedPasses(self.forward, cache, batch.text), config, config.steps)
        texts = [text for text in (batch.text, batch.negative) if text is not None]
        options = theirs.steps, theirs.guidance, self.network.compiled
        teacher = Sampler.cached(self._teacher, batch.controls[:chunk], texts, *options)
        substeps = theirs.steps // config.steps
        for first in range(0, frames, chunk):
            span = slice(first, first + chunk)
            masks = noisy[..., span], noisy[..., span] & present[..., span]
            latents = noise(span).where(per_view(masks[0]), first_frame * per_view(present[..., span]))
            student.begin(batch.controls[span])
            teacher.begin(batch.controls[span])
            for step in range(config.steps):
                end = latents
                for fine_step in range(step * substeps, (step + 1) * substeps):
                    end = teacher.step(fine_step, end, *masks, keep=False)[0]
                target = prediction_for(config, latents, end, *student.sigmas[step : step + 2])
                keep = not config.commit and step == config.steps - 1
                latents, prediction = student.step(step, latents, *masks, keep=keep)
                yield (errors(prediction, target, self.recipe.edge_loss) * share[..., span]).sum((1, 2))
            if span.stop == frames:
                return
            # Both take the student's chunk for their past. A teacher without commits finds it at its last step's noise.
            history_noise, sigma = noise(span), theirs.history_noise if theirs.commit else teacher.sigmas[-2]
            teacher.commit(
                History(latents.lerp(history_noise, sigma), 1000 * sigma if theirs.commit else teacher.timesteps[-1])
            )
            if config.commit:
                student.commit(History(latents.lerp(history_noise, config.history_noise), 1000 * config.history_noise))

    def _generated(self, batch: Batch) -> Tensor:
        """bool [B, P, F]: every frame but the given first ones."""
        generated = torch.ones_like(batch.scored)
        for clip, seed in zip(generated, batch.seeds, strict=True):
            clip[:, 0] = torch.rand((), generator=torch.Generator().manual_seed(seed + 1)) >= self.recipe.given_first
        return generated
