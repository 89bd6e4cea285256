"""Distillation against the sampler that it must imitate, on a pixel model and on the tiny published bundle."""

import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from bundles import FOOTAGE
from tiny import (
    PIXELS,
    SOUND,
    euler_step,
    pixel_model,
    random_clip,
    random_inputs,
    random_transformer,
    sampler_of,
    views_of,
)

from multiplayer_wan import WorldModel
from multiplayer_wan.codecs.pixels import stored_to_latents
from multiplayer_wan.codecs.text import NEGATIVE_PROMPT
from multiplayer_wan.errors import InputError
from multiplayer_wan.generation.sampler import schedule
from multiplayer_wan.training.data.clips import Batch, Clips
from multiplayer_wan.training.dry_run import GIB, describe, estimate
from multiplayer_wan.training.network import Network
from multiplayer_wan.training.objectives.distillation import Distillation, prediction_for
from multiplayer_wan.training.setup import Setup
from multiplayer_wan.training.video_run import train
from test_training.test_training import EXACT, FLOAT32, shipped, state, train_in_two_processes, trainer_of

PIXEL_DISTILL = Path(__file__).with_name("pixel-distill.yaml")
SHORT = ["steps=4", "curriculum=[{frames: 3}]", "distill.teacher_steps=4", "model.steps=2", "given_first=0.5"]
TINY_MULTICS = ["model.height=32", "model.width=64", "batch=1", "players=2", "curriculum=[{frames: 6}]", "lora.rank=8"]
TINY_MULTICS += ["any_game=true"]  # the footage is not Counter-Strike's


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    pixel_model(history_noise=0.3).save_pretrained(folder / "start")
    return [f"start={folder / 'start'}", f"cache={folder / 'clips'}", *SHORT]


@pytest.fixture(scope="module")
def captioned(tmp_path_factory):
    data = tmp_path_factory.mktemp("captioned")
    shutil.copytree(FOOTAGE / "four-0", data / "four-0")
    (data / "game.yaml").write_text((FOOTAGE / "game.yaml").read_text() + "caption: a brown maze\n")
    return data


class Case:
    """A random clip with absent players, on which the objective and the sampler draw the same noise."""

    def __init__(self, config, monkeypatch, tmp_path, draws_noise=False, **student_changes):
        self.teacher = random_transformer(config.replace(steps=4, guidance=3))
        self.student = random_transformer(config.replace(guidance=1, **student_changes), seed=1)
        self.config, frames = self.student.config, 4 * config.chunk
        latents, _, self.controls, self.text = random_inputs(config, random_clip(config, 3, frames, absent=0.2))
        self.negative = None if self.text is None else self.text.flip(-1)
        self.present = torch.from_numpy(self.controls.present).mT
        self.batch = Batch(latents, self.controls, self.text, self.present, (0,), ("clip",), self.negative)
        self.first_frame = stored_to_latents(config, latents[0, :, :, :1])
        self.spans = [slice(first, first + config.chunk) for first in range(0, frames, config.chunk)]
        self.recipe = shipped(PIXEL_DISTILL, tmp_path, "given_first=1")
        self.noise = torch.randn(latents[0, :, :, : config.chunk].shape)
        if not draws_noise:
            monkeypatch.setattr(torch, "randn", lambda *_, **__: self.noise.clone())

    def trained_on(self):
        """The parts of the loss, and the inputs of each of the student's passes."""
        network, inputs = Network(self.student, self.recipe, torch.device("cpu")), []
        network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[:2]))
        objective = Distillation(network, self.recipe, teacher=self.teacher)
        return torch.cat(list(objective.losses(self.batch, self.config, None))), inputs

    def sampled(self, transformer, history=()):
        config, texts = transformer.config, [] if self.text is None else [self.text[0], self.negative[0]]
        sampler = sampler_of(transformer, *texts, steps=config.steps, guidance=config.guidance)
        given = [*history, *[self.first_frame[:, :, span] for span in self.spans[len(history) :]]]
        return [
            sampler(self.controls[span], self.noise, known, ~self.present[0, :, span])
            for span, known in zip(self.spans, given, strict=True)
        ]


@pytest.mark.parametrize("config", [PIXELS, SOUND], ids=["pixels", "guided chunks of 3"])
def test_a_one_step_students_loss_is_its_distance_from_the_teacher_on_its_own_history(config, monkeypatch, tmp_path):
    config = config.replace(history_noise=0.3, pixel_std=10)  # a range so wide that the sampler clamps nothing
    case = Case(config, monkeypatch, tmp_path, steps=1, window=2, history_noise=0.1)
    ours = case.sampled(case.student)
    theirs = [case.sampled(case.teacher, ours[:chunk])[chunk] for chunk in range(len(ours))]
    squared = torch.stack(
        [(mine - other).square().mean((1, 3, 4)).sum() for mine, other in zip(ours, theirs, strict=True)]
    )
    assert squared[1:].min() > 0.1
    squared = squared[int(config.chunk == 1) :]  # a chunk that is wholly given is only committed
    torch.testing.assert_close(case.trained_on()[0], squared / case.present[..., 1:].sum(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("config", [PIXELS, SOUND], ids=["pixels", "chunks of 3"])
def test_the_student_is_trained_on_the_rollout_that_the_sampler_makes(config, commit, monkeypatch, tmp_path):
    case = Case(
        config.replace(truncate_timesteps=True),
        monkeypatch,
        tmp_path,
        steps=2,
        commit=commit,
        history_noise=0.2 * commit,
    )
    losses, inputs = case.trained_on()
    assert len(losses) == (6 if commit and config.chunk == 1 else 8)
    assert len(inputs) == len(losses) + 3 * commit
    # The last pass depends on every earlier one through the cache.
    seen, forward = [], case.student.forward
    monkeypatch.setattr(
        case.student, "forward", lambda *given: seen.append([x.clone() for x in given[:2]]) or forward(*given)
    )
    case.sampled(case.student)
    torch.testing.assert_close(list(inputs[-1]), seen[-1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("prediction", ["clean", "velocity"])
def test_the_target_lands_each_step_where_the_teacher_did(prediction):
    config, (latents, end) = SOUND.replace(prediction=prediction), torch.randn(2, 5, generator=torch.manual_seed(0))
    levels = [*schedule(config, 4)[0].tolist(), 0.0]
    assert levels[:-1] == pytest.approx(schedule(config, 20)[0][::5].tolist())
    for jump in pairwise(levels):
        torch.testing.assert_close(euler_step(config, latents, prediction_for(config, latents, end, *jump), *jump), end)


def test_a_lora_student_of_the_published_bundle_nears_its_guided_teacher(multics, captioned, tmp_path):
    changes = (f"start={multics}", f"data={captioned}", *TINY_MULTICS, "distill.teacher_steps=3", "checkpointing=false")
    recipe = shipped("multics-distill", tmp_path, *changes, "steps=30", "learning_rate=1e-3", "sample_frames=3")
    train(recipe)
    student = WorldModel.from_pretrained(tmp_path / "model", **FLOAT32)
    teacher = WorldModel.from_pretrained(multics, height=32, width=64, **FLOAT32)
    assert (student.config.steps, student.config.guidance, student.config.commit) == (2, 1, False)
    assert views_of(student, captioned / "four-0", frames=13).shape == (4, 13, 32, 64, 3)

    trainer = trainer_of(recipe)
    clip = Clips(trainer.setup, held_out=False)[[1000], 6]
    torch.testing.assert_close(
        clip.negative[0, :1], teacher.encode_text([NEGATIVE_PROMPT]).bfloat16(), atol=0.05, rtol=0
    )
    noise = torch.randn(clip.latents[0].shape, generator=torch.manual_seed(0))

    def sample(model, steps, guidance):
        sampler = sampler_of(model.transformer, clip.text[0], clip.negative[0], steps=steps, guidance=guidance)
        given = clip.latents[0, :, :, :1].float()
        spans = slice(0, 3), slice(3, 6)
        return torch.cat([sampler(clip.controls[at], noise[:, :, at], given[:, :, at]) for at in spans], 2)

    goal = sample(teacher, 4, 5)
    before, after = ((sample(model, 2, 1) - goal).square().mean() for model in (teacher, student))
    assert after < 0.7 * before
    assert after < (sample(student, 2, 1) - sample(teacher, 4, 1)).square().mean()

    # The teacher holds the student's frozen weights, and the published values of those that the student has changed.
    ours, theirs = trainer.transformer, trainer.objective._teacher
    assert theirs.config.steps == 4
    assert theirs.blocks[0].ffn[0].weight is ours.blocks[0].ffn[0].base_layer.weight
    torch.testing.assert_close(theirs.local_hub_embed, teacher.transformer.local_hub_embed, **EXACT)
    assert not ours.local_hub_embed.equal(theirs.local_hub_embed)


def test_only_captioned_clips_are_guided(multics, captioned, tmp_path):
    changes = (f"start={multics}", f"data={captioned}", *TINY_MULTICS, "distill.teacher_steps=2", "text_dropout=0.5")
    recipe = shipped("multics-distill", tmp_path, *changes, "steps=1", "model.action_layers=[1]")
    train(recipe)
    trainer = trainer_of(recipe)
    assert [block.has_axes for block in trainer.objective._teacher.blocks] == [True, True]
    clips = [Clips(trainer.setup, held_out=False)[[number], 6] for number in range(8)]
    plain, guided = (next(clip for clip in clips if (clip.negative is None) == lacks) for lacks in (True, False))

    def loss(*batch):
        return sum(trainer.objective.losses(Batch.join(batch), trainer.setup.config, None)).detach()

    torch.testing.assert_close(loss(plain, guided), torch.cat([loss(plain), loss(guided)]))
    assert not torch.allclose(loss(guided), loss(replace(guided, negative=None)), rtol=0.01)


@pytest.mark.parametrize("changes", [(), ("train=lora", "model.commit=false", "checkpointing=true")], ids=str)
def test_a_resumed_run_is_the_same_bit_for_bit(pixels, tmp_path, changes):
    def run(name, *more):
        return train(shipped(PIXEL_DISTILL, tmp_path / name, *pixels, *changes, "ema=0.9", *more)).losses

    assert run("broken", "stop_after=2") + run("broken") == run("whole")
    torch.testing.assert_close(state(tmp_path / "broken"), state(tmp_path / "whole"), **EXACT)


def test_two_processes_match_one_with_ddp_and_with_fsdp2(pixels, tmp_path):
    def recipes(name):
        changes = (*pixels, "batch=2", "micro_batch=2", "steps=2")
        return [shipped(PIXEL_DISTILL, tmp_path / name / way, *changes, way) for way in ("train=lora", "shard=true")]

    train_in_two_processes(*recipes("two"))
    for one, two in zip(recipes("one"), recipes("two"), strict=True):
        train(one)
        torch.testing.assert_close(state(two.out), state(one.out), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(("steps", "commit", "history_noise"), [(1, True, 0.3), (2, False, 0)])
def test_a_student_without_a_commit_pass_says_what_the_sampler_will_do(pixels, tmp_path, steps, commit, history_noise):
    setup = Setup.check(shipped(PIXEL_DISTILL, tmp_path, *pixels, f"model.steps={steps}", "model.commit=false"))
    assert (setup.config.commit, setup.config.history_noise) == (commit, history_noise)
    assert (setup.teacher.commit, setup.teacher.history_noise) == (True, 0.3)


def test_footage_without_a_caption_is_warned_of(hub, captioned, tmp_path, caplog):
    for data in (captioned, FOOTAGE):
        Setup.check(shipped("multics-distill", tmp_path, f"data={data}", "any_game=true"))
        assert ("has no caption, so no guidance" in caplog.text) == (data == FOOTAGE)


def test_the_full_size_recipe_fits_one_card_by_the_dry_run(hub, tmp_path):
    def setup(*changes):
        return Setup.check(shipped("multics-distill", tmp_path, "precision=bf16", "any_game=true", *changes))

    assert "Distilling: 20 steps with guidance 5 on captioned clips, into 2" in describe(setup(), 1)
    guided, unguided = estimate(setup(), 1), estimate(setup("distill.guidance=1"), 1)
    one_cache = 4 * 20 * 220 * 60 * 2 * 3072 * 2  # players, frames, tokens, attentions, keys and values, width, bytes
    assert guided.activation_bytes - unguided.activation_bytes == one_cache
    assert 3 * one_cache < guided.activation_bytes < 72 * GIB - guided.state_bytes
    assert guided.state_bytes < 24 * GIB  # two copies of the weights would be 29


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["start=null"], "distill needs a model to start from"),
        (["start=Wan-AI/Wan2.2-TI2V-5B"], "plain Wan has no adapters"),
        (["model.guidance=3"], "the teacher's is distill.guidance"),
        (["model.steps=8"], "teacher_steps: is 4, fewer than the student's"),
        (["model.prediction=velocity"], "model.prediction: the student's prediction would be velocity"),
        (["curriculum=[{frames: 4, page: 2}]"], "distill takes no page"),
    ],
)
def test_a_faulty_recipe_is_refused_before_anything_is_written(pixels, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        train(shipped(PIXEL_DISTILL, tmp_path / "run", *pixels, *changes))
    assert not (tmp_path / "run").exists()


def test_footage_with_a_control_that_the_teacher_never_learned_is_refused(tmp_path):
    model = pixel_model()
    replace(model, game=model.game.replace(axes=("delta_yaw", "lean"))).save_pretrained(tmp_path / "start")
    with pytest.raises(InputError, match=r"has 'delta_pitch', which .* has not learned"):
        train(shipped(PIXEL_DISTILL, tmp_path / "run", f"start={tmp_path / 'start'}"))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"fps": 35}, "frames a second"), ({"camera": {"vertical_fov": 90, "pitch": "shear"}}, "its camera sees")],
)
def test_footage_of_another_rate_or_camera_than_the_teachers_is_refused(tmp_path, change, message):
    model = pixel_model()
    replace(model, game=model.game.replace(**change)).save_pretrained(tmp_path / "start")
    recipe = shipped(PIXEL_DISTILL, tmp_path / "run", f"start={tmp_path / 'start'}")
    with pytest.raises(InputError, match=f"{message}.*any_game=true"):
        Setup.check(recipe)
    assert Setup.check(recipe.replace(any_game=True)).teacher
