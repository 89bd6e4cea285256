"""From a new game's footage to a world whose views know of each other."""

import pytest
from bundles import TESTS

from multiplayer_wan.evaluation.evaluate import Options, evaluate
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.video_run import train

EXAMPLES = TESTS.parent / "examples/meltingpot"


def scores(checkpoint, seconds=3, **changes):
    options = Options(rollouts=1, seconds=seconds, poses="recorded", frechet=False, changes=changes)
    return evaluate(str(checkpoint), EXAMPLES / "ten-players", options).results


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    small = ["model.dim=128", "model.heads=2", "model.ffn_dim=256", "model.layers=2", "steps=150", "batch=1"]
    quiet = ["device=cpu", "tracker=none", "simulator_steps=0", "validation_clips=0", "sample_frames=0"]
    train(Recipe.load("new-game", [f"data={EXAMPLES / 'footage'}", f"out={out}", *small, *quiet]))
    return out / "model"


def test_a_short_run_on_four_players_beats_the_mean_image_and_draws_ten_only_by_communicating(trained):
    talking, silent = scores(trained), scores(trained, communication="none")
    assert talking["psnr"] > talking["psnr_mean_image"] + 8
    assert talking["others_drawn"] > 0.5
    assert silent["others_drawn"] < 0.05


def test_the_shipped_model_holds_ten_views_together():
    results = scores("harvest-small", seconds=12)
    assert results["others_drawn"] > 0.95
    assert results["others_coloured"] > 0.85
    assert results["agreement"] > 0.97 > results["agreement_chance"]
    assert results["ghost_rate"] < 0.02
