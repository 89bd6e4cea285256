"""Distribution matching: its gradient, its critic, and runs that have it."""

import pytest
import torch
from tiny import PIXELS, SOUND, pixel_model

from multiplayer_wan import WorldModel
from multiplayer_wan.errors import InputError
from multiplayer_wan.generation.sampler import Sampler
from multiplayer_wan.training.network import Network, choose_trained
from multiplayer_wan.training.objectives.matching import DistributionMatching
from multiplayer_wan.training.objectives.student_rollout import Draws
from multiplayer_wan.training.video_run import train
from test_training.test_distillation import PIXEL_DISTILL, SHORT, Case
from test_training.test_training import EXACT, shipped, state, train_in_two_processes

MATCHING = ["train=lora", "matching={from_step: 1, critic_steps: 2, critic_rate: 0.001}"]


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    pixel_model(chunk=2, history_noise=0.1).save_pretrained(folder / "start")
    return [f"start={folder / 'start'}", f"cache={folder / 'clips'}", *SHORT, "curriculum=[{frames: 4}]", *MATCHING]


def objective_of(case, guidance):
    recipe = case.recipe.replace(train="lora", matching={"from_step": 0, "critic_steps": 1})
    case.teacher.config = case.teacher.config.replace(guidance=guidance)
    choose_trained(case.student, recipe, ())
    objective = DistributionMatching(Network(case.student, recipe, torch.device("cpu")), recipe, teacher=case.teacher)
    objective._is_matching = True
    return objective


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("config", [PIXELS, SOUND], ids=["pixels", "a shorter chunk"])
def test_a_critic_that_equals_the_teacher_leaves_the_student_alone(config, commit, monkeypatch, tmp_path):
    """So the critic reads what the teacher reads, and the student's second time through repeats its first."""
    case = Case(config.replace(pixel_std=10), monkeypatch, tmp_path, steps=2, commit=commit, chunk=1, draws_noise=True)
    objective = objective_of(case, guidance=1)
    assert sum(objective.losses(case.batch, case.config, None)) < 1e-6
    critic = objective._critic.transformer
    assert critic.blocks[0].ffn[0].base_layer.weight.data_ptr() == case.teacher.blocks[0].ffn[0].weight.data_ptr()
    assert critic.blocks[0].ffn[0].lora_B["default"].weight.grad.any()


def test_samples_are_moved_towards_the_teachers_estimate(monkeypatch, tmp_path):
    case = Case(SOUND, monkeypatch, tmp_path, steps=1, draws_noise=True)
    objective, predict = objective_of(case, guidance=1), Sampler.predict

    def brighter_teacher(self, *given):
        return predict(self, *given) - (0 if torch.is_grad_enabled() and hasattr(self._branches[0], "forward") else 1)

    draws = Draws(case.batch, case.config, 1, torch.device("cpu"))
    rollout = objective._roll_out(case.batch, draws, case.config)
    monkeypatch.setattr(Sampler, "predict", brighter_teacher)
    direction = torch.cat(objective._judge(case.batch, draws, rollout, for_student=True), 3).mean((2, 4, 5))
    free = draws.noisy & draws.present
    assert (direction[free] < 0).all()
    assert not direction[~free].any()


def test_a_run_resumes_bit_for_bit_and_gives_a_student_with_a_shorter_chunk(pixels, tmp_path):
    def run(name, *more):
        changes = ("model.chunk=1", "steps=5", "stepwise=true", *more)
        return train(shipped(PIXEL_DISTILL, tmp_path / name, *pixels, *changes)).losses

    assert run("broken", "stop_after=2") + run("broken") == run("whole")
    torch.testing.assert_close(saved := state(tmp_path / "broken"), state(tmp_path / "whole"), **EXACT)
    assert saved["critic:weight/blocks.0.ffn.0.lora_B.default.weight"].any()
    assert WorldModel.from_pretrained(tmp_path / "whole/model").config.chunk == 1


def test_two_processes_match_one(pixels, tmp_path):
    changes = (*pixels, "batch=2", "micro_batch=1", "steps=3")
    one, two = (shipped(PIXEL_DISTILL, tmp_path / name, *changes) for name in ("one", "two"))
    train_in_two_processes(two)
    train(one)
    torch.testing.assert_close(state(two.out), state(one.out), atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize(
    ("change", "message"),
    [("train=all", "matching needs distill and train: lora"), ("model.chunk=4", "must divide the teacher's, 2")],
)
def test_a_faulty_recipe_is_refused(pixels, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train(shipped(PIXEL_DISTILL, tmp_path, *pixels, change))
