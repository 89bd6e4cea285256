"""The frozen model that a student is distilled from. Latents are [B, P, channels, F, h, w]."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from multiplayer_wan.checkpoint.adapt import adapt
from multiplayer_wan.checkpoint.reading import read_model
from multiplayer_wan.checkpoint.weights import Weights
from multiplayer_wan.generation.passes import CachedPasses
from multiplayer_wan.generation.sampler import euler_step, schedule
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.setup import Setup


def teacher_weights(setup: Setup) -> Weights:
    assert setup.recipe.start and setup.teacher
    return adapt(read_model(setup.recipe.start), setup.teacher, setup.game)[0]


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


def history_level(config: ModelConfig) -> tuple[float, float]:
    """The noise level and the timestep at which a model finds finished chunks in its cache."""
    if config.commit:
        return config.history_noise, 1000 * config.history_noise
    sigmas, timesteps = schedule(config, config.steps)
    return float(sigmas[-1]), float(timesteps[-1])


class Teacher:
    """Follows one batch of the student's rollouts, with a cache of its own and the passes that generation uses."""

    def __init__(
        self, transformer: Transformer, first: Controls, text: Tensor | None, negative: Tensor | None, compile: bool
    ) -> None:
        config = self._config = transformer.config
        if text is not None and negative is not None:
            text = torch.cat([text, negative])
        self._branches = 1 if negative is None else 2
        with torch.no_grad():
            self._passes = CachedPasses(transformer, self._branched(first), text, compile)
        sigmas, timesteps = schedule(config, config.steps)
        self._sigmas, self._timesteps = [*sigmas.tolist(), 0.0], timesteps.tolist()

    @torch.no_grad()
    def integrate(self, latents: Tensor, free: Tensor, timed: Tensor, steps: range) -> Tensor:
        """Takes these of its steps. Views that are not `free` stay as they are; those not `timed` count as clean."""
        for step in steps:
            timesteps = (timed * self._timesteps[step]).repeat(self._branches, 1, 1)
            predictions = self._passes.predict(torch.cat([latents] * self._branches), timesteps).float()
            prediction, *negative = predictions.chunk(self._branches)
            if negative:
                prediction = negative[0].lerp(prediction, self._config.guidance)
            latents = euler_step(self._config, latents, prediction, *self._sigmas[step : step + 2]).where(free, latents)
        return latents

    @torch.no_grad()
    def advance(self, finished: Tensor, noise: Tensor, following: Controls) -> None:
        """Takes the student's chunk for its own past."""
        sigma, timestep = history_level(self._config)
        self._passes.commit(torch.cat([finished.lerp(noise, sigma)] * self._branches), timestep)
        self._passes.begin(self._branched(following))

    def _branched(self, controls: Controls) -> Controls:
        return Controls.join([controls] * self._branches, axis=0)
