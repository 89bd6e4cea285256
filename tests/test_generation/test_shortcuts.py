"""Sampling with fewer passes, and the command that shows what it costs."""

import json

import pytest
import torch
from bundles import FOOTAGE
from diffusers import UniPCMultistepScheduler
from tiny import SOUND, pixel_model, random_clip, random_inputs, random_transformer, sampler_of
from typer.testing import CliRunner

from multiplayer_wan.cli.main import app
from multiplayer_wan.generation.options import Sampling
from multiplayer_wan.generation.passes import CachedPasses
from multiplayer_wan.generation.sampler import Method, Sampler, schedule
from multiplayer_wan.model.config import PUBLISHED


class Gaussian:
    """The exact velocity for data of this spread, from which noise ε must end at SPREAD ε."""

    SPREAD = 0.5

    def predict(self, latents, timesteps, keep=False):
        sigma = timesteps.max() / 1000
        return latents * (sigma - (1 - sigma) * self.SPREAD**2) / (sigma**2 + ((1 - sigma) * self.SPREAD) ** 2)


def solved(noise, *method):
    shown = torch.ones(1, 1, 3, dtype=torch.bool)
    return Sampler([Gaussian()], SOUND, Method(*method)).sample(noise, noise[:, :, :, :0], shown, noise).latents


def test_unipc_is_diffusers_own_and_nearer_the_solution_than_euler():
    noise = torch.randn(1, 1, 2, 3, 4, 4, generator=torch.manual_seed(0))
    errors = [(solved(noise, 20, 1, solver) - Gaussian.SPREAD * noise).abs().mean() for solver in ("unipc", "euler")]
    assert errors[0] < 0.7 * errors[1]

    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SOUND.shift)
    scheduler.set_timesteps(20)
    latents = noise[0]
    for time, sigma in zip(scheduler.timesteps, scheduler.sigmas, strict=False):
        latents = scheduler.step(Gaussian().predict(latents, 1000 * sigma), time, latents).prev_sample
    torch.testing.assert_close(
        solved(noise, 20, 1, "unipc")[0], latents, atol=0.01, rtol=0
    )  # its σ end a little higher


def test_a_schedule_stays_above_its_minimum_and_holds_a_students_steps():
    config = SOUND.replace(sigma_min=0.25)
    sigmas, timesteps = schedule(config, 500)
    assert sigmas[0] == 1
    assert 0.25 < sigmas.min() < 0.26
    torch.testing.assert_close(timesteps, 1000 * sigmas)
    torch.testing.assert_close(schedule(config, 2)[0], sigmas[::250])


@pytest.mark.parametrize(("commit", "guided_steps"), [(True, 2), (False, 2), (False, None), (True, 9)])
def test_the_passes_that_are_counted_are_those_that_run(commit, guided_steps, monkeypatch):
    config, runs, run = SOUND.replace(commit=commit), [], CachedPasses._run
    monkeypatch.setattr(CachedPasses, "_run", lambda *given, **more: runs.append(1) or run(*given, **more))
    latents, _, controls, text = random_inputs(config, random_clip(config, 2, 3))
    sample = sampler_of(random_transformer(config), text[0], -text[0], steps=4, guidance=3, guided_steps=guided_steps)
    sample(controls, latents[0])
    assert len(runs) == Method(4, 3, "euler", guided_steps).passes(config)


def test_fast_takes_under_a_third_of_the_passes_and_leaves_a_student_alone():
    exact, fast = (Sampling(fast=fast).method(PUBLISHED) for fast in (False, True))
    assert (exact, exact.passes(PUBLISHED)) == (Method(50, 5), 102)
    assert fast.passes(PUBLISHED) <= 34
    assert Sampling(fast=True).method(PUBLISHED.replace(steps=2, guidance=1)) == Method(2)


def test_the_command_compares_each_shortcut_with_the_exact_result(tmp_path):
    pixel_model(steps=16).save_pretrained(tmp_path / "model")
    command = ["shortcuts", tmp_path / "model", FOOTAGE / "four-1", "--frames", 3, "--json", tmp_path / "rows.json"]
    assert CliRunner().invoke(app, [*map(str, command), "--out", str(tmp_path)]).exit_code == 0
    rows = {row["name"]: row for row in json.loads((tmp_path / "rows.json").read_text())["shortcuts"]}
    assert rows["exact"]["psnr"] is None
    assert rows["another seed"]["psnr"] < min(rows["fast"]["psnr"], rows["8-bit"]["psnr"])
    assert rows["fast"]["passes"] < rows["exact"]["passes"]
    assert (tmp_path / "fast/grid.mp4").is_file()
