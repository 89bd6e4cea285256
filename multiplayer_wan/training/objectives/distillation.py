"""Few steps and no guidance: the student samples a clip, and the teacher shows where each step should have ended.

Where the student steps from σ to σ', the teacher takes the same latents there in many guided steps. The loss is the
squared distance from the student's prediction to the one whose Euler step would have landed where the teacher did.
"""

from collections.abc import Iterator, Mapping

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.distributed.tensor import DTensor

from multiplayer_wan.generation.sampler import Method, Sampler
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.training.data.clips import Batch
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.objectives.flow_matching import errors
from multiplayer_wan.training.objectives.student_rollout import Draws, as_history, trained_sampler
from multiplayer_wan.training.objectives.video import VideoObjective
from multiplayer_wan.training.recipe import Recipe


def prediction_for(config: ModelConfig, latents: Tensor, end: Tensor, sigma: float, next_sigma: float) -> Tensor:
    """The prediction with which Euler's step would go from `latents` to `end`."""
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


class Distillation(VideoObjective):
    def __init__(
        self, network: Network, recipe: Recipe, accelerator: Accelerator | None = None, *, teacher: Transformer
    ) -> None:
        super().__init__(network, recipe, accelerator)
        self._teacher, self._teacher_config = teacher, teacher.config

    def losses(self, batch: Batch, config: ModelConfig, page: int | None) -> Iterator[Tensor]:
        """One part for each step of each chunk. No gradient passes between them, so memory is that of one pass."""
        draws = Draws(batch, config, self.recipe.given_first, self.network.device)
        theirs = self._teacher_config.replace(chunk=config.chunk)  # or it would read what the student cannot know yet
        student, teacher = trained_sampler(self.network, batch, self.forward), self._teacher_sampler(batch, theirs)
        substeps, commits = theirs.steps // config.steps, config.commits(config.steps)
        for span in draws.spans(config.chunk):
            masks, latents = draws.masks(span), draws.start(span)
            student.begin(batch.controls[span])
            teacher.begin(batch.controls[span])
            # A frame that is given has no loss. Without a commit pass, only the last step can cache it.
            is_given = span.stop == 1 and self.recipe.given_first == 1 and commits
            for step in range(0 if is_given else config.steps):
                end = latents
                for fine_step in range(step * substeps, (step + 1) * substeps):
                    end = teacher.step(fine_step, end, *masks, keep=False)[0]
                target = prediction_for(config, latents, end, *student.sigmas[step : step + 2])
                latents, prediction = student.step(step, latents, *masks, keep=not commits and step == config.steps - 1)
                error = errors(prediction, target, self.recipe.edge_loss)
                yield (error * draws.share[..., span]).sum((1, 2)) / config.steps
            if span.stop == len(batch.controls):
                return
            noise = draws.noise(span)  # both take the student's chunk for their past
            teacher.commit(as_history(theirs, latents, noise))
            if commits:
                student.commit(as_history(config, latents, noise))

    def _teacher_sampler(self, batch: Batch, config: ModelConfig) -> Sampler:
        self._teacher.config = config
        texts = [text for text in (batch.text, batch.negative) if text is not None]
        method = Method(config.steps, config.guidance)
        return Sampler.cached(self._teacher, batch.controls[: config.chunk], texts, method, self.network.compiled)
