"""An adapter and an objective from outside the package, as docs/code.md describes them."""

import numpy as np
import pytest
import torch
from bundles import FOOTAGE
from test_training.test_training import quick, state
from tiny import PIXELS, views_of
from torch import nn

from multiplayer_wan import WorldModel
from multiplayer_wan.codecs.pixels import stored_to_latents
from multiplayer_wan.errors import InputError
from multiplayer_wan.model.adapters import register
from multiplayer_wan.model.adapters.base import Adapter
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.training.objectives.video import VideoObjective
from multiplayer_wan.training.optimizers import Optimizers
from multiplayer_wan.training.video_run import train


@register
class Compass(Adapter):
    """Tells each view's tokens which way their player faces."""

    name = "compass"
    zeroed = ("to_tokens",)

    def __init__(self, config):
        super().__init__(config)
        self.to_tokens = nn.Linear(2, config.dim)

    @classmethod
    def condition(cls, config, now):
        yaw = np.radians(now.poses.yaw)
        return {"heading": np.stack([np.cos(yaw), np.sin(yaw)], -1)}

    def plan(self, transformer, plan, controls, past):
        heading = torch.from_numpy(controls.of_viewers("heading")).to(self.to_tokens.weight)
        return plan.having(self.name, self.to_tokens(heading).transpose(1, 2)[:, :, :, None])

    def embed(self, transformer, x, hubs, plan):
        return x + plan.adapted[self.name], hubs


class Regression(VideoObjective):
    """Draws each frame from its controls alone, beside a second network that learns the mean error."""

    def __init__(self, network, recipe, accelerator):
        super().__init__(network, recipe, accelerator)
        self.critic = nn.ParameterDict({"guess": nn.Parameter(torch.zeros((), device=network.device))})
        self.optimizers["critic"] = Optimizers(self.critic, recipe)

    def losses(self, batch, config, page):
        footage = stored_to_latents(config, batch.latents.to(self.network.device))
        timesteps = torch.full(batch.scored.shape, 1000.0, device=footage.device)
        prediction = self.forward(torch.zeros_like(footage), timesteps, batch.controls, batch.text)
        yield (prediction - footage).abs().flatten(1).mean(1)

    def step(self, batch, number):
        figures = super().step(batch, number)
        (self.critic["guess"] - figures["loss"]).square().backward()
        self.optimizers["critic"].update(number)
        return figures


def test_an_outside_objective_trains_an_outside_adapter_and_continues_exactly(tmp_path):
    def run(name, *changes):
        return train(quick(tmp_path / name, "model.adapters=[compass]", "steps=12", *changes), Regression).losses

    losses = run("whole")
    assert np.mean(losses[-4:]) < np.mean(losses[:4])
    assert run("parts", "stop_after=5") + run("parts") == losses
    torch.testing.assert_close(state(tmp_path / "parts"), state(tmp_path / "whole"), atol=0, rtol=0)
    assert state(tmp_path / "whole")["critic:weight/guess"] > 0


def test_an_outside_adapter_joins_trained_weights_at_zero_and_learns_under_lora(tmp_path):
    train(quick(tmp_path / "plain"))
    changes = (f"start={tmp_path / 'plain/model'}", "model.adapters=[compass]", "train=lora", "ema=0")
    train(quick(tmp_path / "still", *changes, "learning_rate=1e-12", "muon_rate=null"))
    train(quick(tmp_path / "learned", *changes))
    plain, still, learned = (
        WorldModel.from_pretrained(tmp_path / name / "model") for name in ("plain", "still", "learned")
    )
    assert (
        abs(
            views_of(still, FOOTAGE / "four-1", frames=3).astype(int) - views_of(plain, FOOTAGE / "four-1", frames=3)
        ).max()
        <= 1
    )
    assert learned.transformer.compass.to_tokens.weight.abs().max() > 1e-3


def test_an_adapter_that_nobody_has_registered_is_named():
    with pytest.raises(InputError, match="has the adapter 'sonar'; import the module"):
        Transformer(PIXELS.replace(adapters=("sonar",)))
