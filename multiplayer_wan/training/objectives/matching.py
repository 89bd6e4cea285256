"""Distribution matching (DMD), the second stage of distilling: the student's samples are moved towards the teacher's.

A sample x is noised, and two networks estimate x0 from that: the teacher, and a critic that has learned flow matching
on the student's own samples. The student's loss is half the squared distance from x to the constant x - g, where g is
the critic's estimate less the teacher's, over the mean of |x - the teacher's|.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from multiplayer_wan.errors import MpwanError
from multiplayer_wan.generation.sampler import History, above_minimum, clean_estimate, per_view
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.training.data.clips import Batch
from multiplayer_wan.training.network import Network, add_lora
from multiplayer_wan.training.objectives.distillation import Distillation
from multiplayer_wan.training.objectives.flow_matching import errors
from multiplayer_wan.training.objectives.student_rollout import Draws, as_history, trained_sampler
from multiplayer_wan.training.optimizers import Optimizers
from multiplayer_wan.training.recipe import Recipe

SCORED_NOISE = (0.02, 0.98)  # before the model's shift


def critic_of(teacher: Transformer, recipe: Recipe) -> Transformer:
    """The teacher's own tensors under a LoRA. As a module apart, it needs no switching of adapters."""
    with torch.device("meta"):
        critic = Transformer(teacher.config).requires_grad_(False)
    critic.load_state_dict(teacher.state_dict(), assign=True)
    add_lora(critic, recipe, fresh=())
    for name, weight in critic.named_parameters():
        weight.requires_grad_(".lora_" in name)
    return critic


class _Rollout(NamedTuple):
    """Latents are [B, P, channels, F, h, w]."""

    step: int  # of the student's, whose estimate of x0 is judged
    inputs: Tensor  # of that step
    samples: Tensor  # its estimates
    finished: Tensor  # what the last step made
    histories: list[History]  # of the student's chunks


class DistributionMatching(Distillation):
    """The student's, the critic's and the teacher's passes take turns, so there are never more than three KV caches."""

    def __init__(
        self, network: Network, recipe: Recipe, accelerator: Accelerator | None = None, *, teacher: Transformer
    ) -> None:
        super().__init__(network, recipe, accelerator, teacher=teacher)
        assert recipe.matching
        self._matching, self._is_matching, self._judged = recipe.matching, False, 0
        self._critic = Network(critic_of(teacher, recipe), recipe.replace(camera_dropout=0), network.device)
        self._critic_loss = torch.zeros((), device=network.device)

    @cached_property
    def optimizers(self) -> dict[str, Optimizers]:
        steady = self.recipe.replace(learning_rate=self._matching.critic_rate, matching=None, decay=0, ema=0)
        return super().optimizers | {"critic": Optimizers(self._critic.transformer, steady.replace(muon_rate=None))}

    def step(self, batch: list[Batch], number: int) -> dict[str, float]:
        """In this stage `loss` is the critic's, which learns in every step."""
        self._is_matching = (done := number - self._matching.from_step) >= 0
        self._is_stepwise = self.recipe.stepwise and not self._is_matching  # its second rollout must repeat the first
        if not self._is_matching:
            return super().step(batch, number)
        figures = {}
        self._judged = int(np.random.default_rng([self.recipe.seed, number]).integers(self._config.steps))
        if (done + 1) % self._matching.critic_steps == 0:
            figures["matching_loss"] = super().step(batch, number)["loss"]
        else:
            config = self.network.transformer.config = self.recipe.config_at(number, self._config)
            for clips in batch:
                torch.manual_seed(clips.seeds[0])
                draws = Draws(clips, config, self.recipe.given_first, self.network.device)
                self._judge(clips, draws, self._roll_out(clips, draws, config), for_student=False)
        return figures | {"loss": self._update_critic(number)}

    def losses(self, batch: Batch, config: ModelConfig, page: int | None) -> Iterator[Tensor]:
        """The student goes through its rollout again, with gradients at the step that was judged."""
        if not self._is_matching:
            yield from super().losses(batch, config, page)
            return
        draws = Draws(batch, config, self.recipe.given_first, self.network.device)
        rollout = self._roll_out(batch, draws, config)
        targets = rollout.samples - torch.cat(self._judge(batch, draws, rollout, for_student=True), 3)
        student = trained_sampler(self.network, batch, self.forward)
        for span, history in zip(draws.spans(config.chunk), rollout.histories, strict=True):
            student.begin(batch.controls[span])
            latents, sigma = rollout.inputs[:, :, :, span], student.sigmas[rollout.step]
            prediction = student.predict(latents, draws.noisy[..., span] * student.timesteps[rollout.step])
            clean = clean_estimate(config, latents, prediction, sigma, clamp=False)
            yield (errors(clean, targets[:, :, :, span], None) * draws.share[..., span]).sum((1, 2)) / 2
            if span.stop < len(batch.controls):
                student.commit(history)

    @torch.no_grad()
    def _roll_out(self, batch: Batch, draws: Draws, config: ModelConfig) -> _Rollout:
        student, parts, histories = trained_sampler(self.network, batch, self.forward), [], []
        judged, commits = self._judged, config.commits(config.steps)
        for span in draws.spans(config.chunk):
            student.begin(batch.controls[span])
            (noisy, free), latents = draws.masks(span), draws.start(span)
            for step in range(config.steps):
                before = latents
                latents, prediction = student.step(step, before, noisy, free, not commits and step == config.steps - 1)
                if step == judged:
                    estimate = clean_estimate(config, before, prediction, student.sigmas[step])
                    asked = before, estimate.where(per_view(free), before)
            parts.append((*asked, latents))
            if commits:
                histories.append(as_history(config, latents, draws.noise(span)))
                student.commit(histories[-1])
            else:
                histories.append(History(before, noisy * student.timesteps[-1]))
        inputs, samples, finished = (torch.cat(column, 3) for column in zip(*parts, strict=True))
        return _Rollout(judged, inputs, samples, finished, histories)

    def _judge(self, batch: Batch, draws: Draws, rollout: _Rollout, for_student: bool) -> list[Tensor]:
        """Gathers the critic's gradients, a teacher's chunk at a time. `for_student`, it returns each one's g."""
        theirs, critic, directions = self._teacher_config, trained_sampler(self._critic, batch), []
        teacher = self._teacher_sampler(batch, theirs) if for_student else None
        judges = [critic, teacher] if teacher else [critic]
        for span in draws.spans(theirs.chunk):
            for judge in judges:
                judge.begin(batch.controls[span])
            sample, noise, (noisy, free) = rollout.samples[:, :, :, span], draws.noise(span), draws.masks(span)
            sigma = noisy * self._noise_levels(draws, theirs)[:, None, None]
            noised, timesteps = sample.lerp(noise, per_view(sigma)), 1000 * sigma
            prediction = critic.predict(noised, timesteps)
            target = sample if theirs.prediction == "clean" else noise - sample
            loss = (errors(prediction, target, None) * draws.share[..., span]).sum() / self.recipe.batch
            loss.backward()
            self._critic_loss += loss.detach()
            if teacher:
                fake = clean_estimate(theirs, noised, prediction.detach(), per_view(sigma))
                real = clean_estimate(theirs, noised, teacher.predict(noised, timesteps), per_view(sigma))
                distance = ((sample - real).abs().mean((2, 4, 5)) * free).sum((1, 2)) / free.sum((1, 2)).clamp(min=1)
                directions.append((fake - real) * per_view(free / distance.clamp(min=1e-3)[:, None, None]))
            if span.stop < len(batch.controls):
                history = as_history(theirs, rollout.finished[:, :, :, span], draws.noise(span))
                for judge in judges:
                    judge.commit(history)
        return directions

    @staticmethod
    def _noise_levels(draws: Draws, config: ModelConfig) -> Tensor:
        """[B]"""
        even = torch.cat(
            [torch.empty(1, device=one.device).uniform_(*SCORED_NOISE, generator=one) for one in draws.generators]
        )
        return above_minimum(config, config.shift * even / (1 + (config.shift - 1) * even))

    def _update_critic(self, number: int) -> float:
        """Its passes vary from step to step, so its gradients are summed here and not by DDP."""
        critic, loss = self.optimizers["critic"], self._critic_loss.clone()
        self._critic_loss.zero_()
        if self._accelerator and self._accelerator.num_processes > 1:
            for tensor in (loss, *(weight.grad for weight in critic.weights.values() if weight.grad is not None)):
                torch.distributed.all_reduce(tensor)
        if not critic.clip_gradients().isfinite():
            raise MpwanError(f"step {number + 1}: the critic's gradient is not finite; lower matching.critic_rate")
        critic.update(number)
        return loss.item()
