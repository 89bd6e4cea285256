"""The state field, and the shipped model as a world that runs on actions alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from bundles import FOOTAGE, INPUTS
from test_training.test_training import TINY_WAN, shipped
from tiny import views_of

from multiplayer_wan import Actions, WorldModel, WorldState, read_scenes
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.generation.world import with_predicted_poses
from multiplayer_wan.model.adapters.state_field import plan_sight
from multiplayer_wan.model.conditioning import Conditioner
from multiplayer_wan.training.network import starting_transformer
from multiplayer_wan.training.setup import Setup
from multiplayer_wan.training.video_run import train

CENTRE = np.s_[30:50, 60:68]


@pytest.fixture(scope="module")
def model():
    return WorldModel.from_pretrained("arena-small", device="cpu")


@pytest.fixture(scope="module")
def duel(model):
    """Two players who face each other across 120 units of open floor."""
    return model.simulator.new_world(2, 0, model.level).moved(0, (640, 608, 0), yaw=180).moved(1, (520, 608, 0), yaw=0)


def first_views(model, state, colours=("#ff0000", "#2040ff"), level=None):
    world = model.world(state, colours)
    world.level = level or world.level
    return world.step().frames[:, 0].astype(float)


def test_the_shipped_model_draws_real_footage_from_state_alone(model):
    episode = Episode.open(FOOTAGE / "four-1")
    scene, real = episode.scene(), episode.read_frames(0, 20).astype(float)
    made = views_of(model, replace(scene, frames=scene.frames[:, :0]), frames=20)
    assert np.square(made - real).mean() < 0.5 * np.square(real.mean((0, 1)) - real).mean()


@pytest.fixture(scope="module", params=["arena-small", "arena"])
def either(request):
    return WorldModel.from_pretrained(request.param, device="cpu", upsample=False)


def test_a_player_is_drawn_in_place_in_its_colour(either, duel):
    model = either
    views, swapped = first_views(model, duel), first_views(model, duel, ("#2040ff", "#ff0000"))
    redness = ((views - swapped)[:, *CENTRE] @ (1, 0, -1)).mean((1, 2))
    assert redness[0] < -10 < 10 < redness[1]
    change = abs(views[0] - first_views(model, duel.moved(1, (760, 608, 0)))[0]).mean(-1)
    assert change[CENTRE].mean() > 5 * change[:, :40].mean()


def test_an_added_wall_is_seen_from_both_sides_hides_the_players_and_blocks_them(either, duel):
    model = either
    walled = model.level.with_wall((580, 500), (580, 700), bottom=0, top=268)
    views = first_views(model, duel, level=walled)
    assert abs(views - first_views(model, duel))[:, *CENTRE].mean((1, 2, 3)).min() > 10
    assert abs(views - first_views(model, duel, ("#2040ff", "#ff0000"), walled)).mean() < 0.5
    world, forward = model.world(duel), Actions.idle(model.game, 2, 1)
    forward.buttons[..., 0], world.level = 1, walled
    for actions in [None] + [forward] * 15:
        world.step(actions)
    assert 630 > world.state.position[0, 0] > 580 > world.state.position[1, 0] > 530


def test_a_view_can_be_added_from_state_alone(model, duel):
    world = model.world(duel.edited(1, present=False))
    assert not world.step().frames[1].any()
    world.state = world.state.edited(1, present=True, alive=True, health=100)
    late = [world.step().frames[1, 0] for _ in range(25)][-1]
    assert abs(late - first_views(model, duel, None)[1]).mean() < 8


def test_a_saved_world_has_the_same_future(model, tmp_path):
    model.simulator.new_world(3, 5, model.level).save(tmp_path / "world.safetensors")
    worlds = [model.world(WorldState.load(tmp_path / "world.safetensors")) for _ in range(2)]
    one, other = (np.stack([world.step().frames for _ in range(4)]) for world in worlds)
    assert np.array_equal(one, other)


def test_poses_are_predicted_by_default_where_the_scene_has_no_future(model):
    scene = read_scenes(FOOTAGE / "four-1", model.config.size, frames=8, start=20)["four-1"]
    predicted = views_of(model, scene, poses="predicted")
    assert np.array_equal(views_of(model, replace(scene, states=scene.states[:1])), predicted)
    assert not np.array_equal(views_of(model, scene), predicted)
    travelled = np.linalg.norm(scene.states.position[:, -1] - scene.states.position[:, 0], axis=-1).mean()
    error = with_predicted_poses(model, scene, 0).states.position[:, -1] - scene.states.position[:, -1]
    assert np.linalg.norm(error, axis=-1).mean() < 0.3 * travelled


def test_a_simulator_drives_the_published_architecture(multics):
    options = {"height": 32, "width": 32, "device": "cpu"}
    with pytest.raises(InputError, match="needs a simulator"):
        views_of(WorldModel.from_pretrained(multics, **options), INPUTS / "6players/inputs.csv", poses="predicted")
    model = WorldModel.from_pretrained(multics, simulator="arena-small", **options)
    assert views_of(model, FOOTAGE / "four-1", poses="predicted", frames=13, steps=1, any_game=True).shape[:2] == (
        4,
        13,
    )


def test_the_field_joins_the_published_weights_at_zero_and_needs_no_mesh(multics, tmp_path):
    recipe = shipped("multics-state-field", tmp_path, f"start={multics}", *TINY_WAN, "curriculum=[{frames: 3}]")
    setup = Setup.check(recipe)
    plain = WorldModel.from_pretrained(multics, height=32, width=64, device="cpu", dtype=torch.float32)
    fresh = WorldModel(starting_transformer(setup)[0].float(), setup.game, plain.base)
    scene = read_scenes(FOOTAGE / "four-1", (32, 64), frames=5)["four-1"]
    assert abs(views_of(fresh, scene, steps=1).astype(int) - views_of(plain, scene, steps=1, any_game=True)).max() <= 1
    train(recipe)
    trained = WorldModel.from_pretrained(tmp_path / "model", device="cpu")
    assert trained.transformer.state_field.to_tokens.weight.any()
    assert views_of(trained, scene, steps=1).shape == (4, 5, 32, 64, 3)


def test_the_small_models_recipes_run_one_after_the_other(tmp_path):
    short = ("steps=2", "batch=1", "model.height=18", "model.width=32", "model.patch=2")
    train(shipped("arena-small", tmp_path / "first", *short))
    outcome = train(shipped("arena-sharpen", tmp_path / "second", *short, f"start={tmp_path / 'first/model'}"))
    assert np.isfinite(outcome.losses).all()
    train(shipped("arena-polish", tmp_path / "third", *short, f"start={tmp_path / 'second/model'}"))
    train(shipped("arena-lora", tmp_path / "lora", "steps=1", "batch=1"))
    assert WorldModel.from_pretrained(tmp_path / "lora/model").config.scene_memory, "it inherits the level"


def test_the_traced_field_and_its_gradients_equal_the_sparse_one(duel):
    model = WorldModel.from_pretrained("arena-small", device="cpu", dtype=torch.float32)
    field, states = model.transformer.state_field.requires_grad_(), duel.as_states()
    conditioner = Conditioner(model.config, model.game, model.game, states[:0])
    controls, _ = conditioner.advance(Actions.idle(model.game, 2, 0), states, model.level)
    sight, results = plan_sight(model.config, controls, torch.device("cpu")), []
    for forward in (field.forward, torch.compile(field.forward, backend="aot_eager", fullgraph=True)):
        pixels = forward(sight).pixels
        results.append((pixels, torch.autograd.grad(pixels.square().mean(), [field.cards, *field.memory])))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert all(gradient.any() for gradient in results[0][1])
