"""The geometry adapter, groups by sight and their hubs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from bundles import FOOTAGE, TESTS
from test_generation.test_live import gap, played
from tiny import PIXELS, SOUND, random_clip, random_inputs, random_transformer, views_of

from multiplayer_wan import Actions, Game, States, WorldModel
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.model.adapters import fresh_weights
from multiplayer_wan.model.adapters.state_field import plan_sight
from multiplayer_wan.model.backends.flex import FlexAttention
from multiplayer_wan.model.conditioning import Conditioner
from multiplayer_wan.model.config import Geometry
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.mask import Layout, attention_mask
from multiplayer_wan.model.rope import apply_rope
from multiplayer_wan.model.transformer import Transformer
from multiplayer_wan.world.game import Body, Camera
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.sight import in_picture, project
from multiplayer_wan.world.sight_groups import groups_by_sight
from test_model.test_attention import dense, gathered, joint_case, tiled
from test_model.test_transformer import CLOSE, cached_predictions

HARVEST = Game.load(TESTS / "footage-harvest/game.yaml")
ARENA = Game.load(FOOTAGE / "game.yaml")
FROM_ABOVE = PIXELS.replace(
    height=22, width=22, buttons=7, axes=0, camera="none", groups="sight", group_period=1, local_hubs=2, global_hubs=1,
    geometry=Geometry(flat=True, shortest=2.6, longest=48, share=1),
)  # fmt: skip


def standing(*poses):
    """One frame of players at (x, y, yaw)."""
    x, y, yaw = np.array(poses, float).T[..., None]
    yes = np.ones(x.shape, bool)
    return States(np.stack([x, y, 0 * x], -1), yaw, 0 * x, 0 * x + 1, yes, yes, yes)


def crowd(players, frames, seed=0, spread=12.0):
    random = np.random.default_rng(seed)
    position, alive = random.random((players, frames, 3)) * (spread, spread, 0), random.random((players, frames)) > 0.1
    yaw, present = random.random(alive.shape) * 360, np.ones_like(alive)
    return States(position, yaw, 0 * yaw, 0 * yaw + 1, alive, present, present)


def controls_of(config, states, game=HARVEST, level=None, colours=None):
    actions = Actions.idle(game, states.players, len(states) - 1)
    return Conditioner(config, game, game, states[:0], colours=colours).advance(actions, states, level)[0]


def inputs_of(config, states, **options):
    latents, timesteps, _, text = random_inputs(
        config, random_clip(config, states.players, config.latent_frames(len(states)))
    )
    return latents, timesteps, controls_of(config, states, **options), text


@pytest.mark.parametrize("seed", range(5))
def test_a_group_holds_everybody_in_the_picture_however_small_the_budget(seed):
    states = crowd(16, 6, seed)
    feet = states.position.swapaxes(0, 1)[None]
    seen = (in_picture(project(feet, states, HARVEST.camera)[0]) & states.alive[..., None] & states.alive.T).swapaxes(
        0, 1
    )
    bare, filled = groups_by_sight(states, HARVEST, mates=0), groups_by_sight(states, HARVEST, mates=4)
    assert (bare >= seen).all()
    assert (filled >= bare).all()
    assert bare.sum() < filled.sum()
    assert (filled.sum(-1) <= np.maximum(bare.sum(-1), 1 + 4)).all()
    assert (filled.sum(-1)[~states.alive.T] == 1).all()


def test_the_budget_goes_to_the_pictures_that_overlap_most():
    states = standing((0, 0, 90), (0, -3, 90), (0, -8, 90), (50, 0, 90))
    assert [groups_by_sight(states, HARVEST, mates)[0, 0].tolist() for mates in (0, 1, 3)] == [
        [True, False, False, False],
        [True, True, False, False],
        [True, True, True, False],
    ]


@pytest.mark.parametrize("game", [HARVEST, ARENA], ids=["top-down", "perspective"])
def test_groups_do_not_depend_on_the_units(game):
    states, body = crowd(8, 5, spread=20 * game.body.radius), game.body
    camera = game.camera.replace(extent=(1100, 1100)) if game.camera.extent else game.camera
    larger = game.replace(camera=camera, body=Body(radius=100 * body.radius, height=100 * body.height))
    scaled = replace(states, position=100 * states.position, eye_height=100 * states.eye_height)
    assert np.array_equal(groups_by_sight(states, game, 2), groups_by_sight(scaled, larger, 2))


def test_a_wall_parts_players():
    game, states = Game(name="plain", fps=10), standing((0, 0, 0), (6, 0, 180))
    floor = Level(np.array([[(-99, -99, 0), (99, -99, 0), (0, 99, 0)]]))
    assert groups_by_sight(states, game, level=floor).all()
    assert groups_by_sight(states, game, level=floor.with_wall((3, -99), (3, 99), 0, 99)).sum() == 2


def test_groups_are_decided_at_every_chunk_or_held_for_the_period():
    states = standing((0, 0, 90), (50, 0, 90)).followed_by(standing((0, 0, 90), (0, 3, 90)))
    each, held = (controls_of(FROM_ABOVE.replace(group_period=period), states) for period in (1, 2))
    assert (each.membership[0, :, 0, 1].tolist(), held.membership[0, :, 0, 1].tolist()) == (
        [False, True],
        [False, False],
    )


def test_tokens_that_show_the_same_place_meet_whichever_way_their_views_are_turned():
    plan = random_transformer(FROM_ABOVE).plan(controls_of(FROM_ABOVE, standing((0, 0, 90), (-4, 2, 0))))
    alike = apply_rope(torch.ones(plan.rope.shape[1], 1, 64), plan.rope[0])[:, 0, 2 * FROM_ABOVE.time_angles :]
    first, second, hubs = alike.split([121, 121, 5])
    # The second player stands two cells above the first one's own and four to the left, and sees itself at 9, 5.
    assert [int((first @ token).argmax()) for token in (second[9 * 11 + 5], hubs[2], hubs[3])] == [7 * 11 + 1] * 3


@pytest.mark.parametrize("with_mesh", [True, False])
def test_a_perspective_token_shows_its_hit_point_or_else_a_point_on_its_ray(with_mesh):
    episode, config = Episode.open(FOOTAGE / "four-1"), PIXELS.replace(geometry=Geometry())
    level = WorldModel.from_pretrained("arena-small").level if with_mesh else None
    places = controls_of(config, episode.states[:2], ARENA, level).players["places"][0]
    points = places[..., :3].swapaxes(0, 1) / ARENA.metres_per_unit
    middles = (np.indices(config.grid).reshape(2, -1).T[:, ::-1] + 0.5) / config.grid[::-1]
    assert abs(project(points, episode.states[:2], ARENA.camera)[0] - middles).max() < 1e-3
    assert (places[..., -1].mean() > 0.5, places[..., -2].std() > 0.1) == (with_mesh, with_mesh)


def test_on_trained_weights_it_starts_as_an_exact_no_op_and_can_learn():
    trained, config = random_transformer(SOUND), SOUND.replace(geometry=Geometry(added=True))
    grown, old = Transformer(config), trained.state_dict()
    grown.load_state_dict(old | fresh_weights({k: v for k, v in grown.state_dict().items() if k not in old}, old))
    inputs = inputs_of(config, crowd(3, 21), game=Game(name="plain", fps=10, buttons=("a", "b", "c"), axes=("x", "y")))
    with torch.no_grad():
        assert torch.equal(grown.predict(*inputs), trained.predict(*inputs))
    grown.predict(*inputs).square().sum().backward()
    assert grown.geometry.gain.grad.all()
    assert grown.geometry.to_tokens.weight.grad.any()


def test_fresh_hub_seeds_all_differ():
    weights = random_transformer().state_dict()
    fresh = fresh_weights(weights, weights)
    assert len(torch.cat([fresh["local_hub_embed"], fresh["global_hub_embed"]]).unique(dim=0)) == 11


@pytest.mark.parametrize(("clock", "matches"), [("list", False), ("chunk", True)])
def test_the_chunk_clock_generates_as_the_published_one_and_trains_the_same_way(clock, matches):
    config = SOUND.replace(hub_clock=clock)
    latents, timesteps, controls, text = inputs = random_inputs(config, random_clip(config))
    published = cached_predictions(random_transformer(SOUND.replace(hub_clock="list")), *inputs)[-1]
    whole = random_transformer(config).predict(latents, timesteps * (torch.arange(9) >= 6), controls, text)
    assert torch.allclose(whole[:, :, :, 6:], published, **CLOSE) == matches


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"communication": "global"},
        {"communication": "all"},
        {"communication": "none"},
        {"groups": "published", "state_field": True, "scene_memory": [{"cell": 1, "rows": 99}]},
        {"local_hubs": 0, "global_hubs": 0},
        {"chunk": 2, "group_period": 2},
        {"state_field": True},
    ],
    ids=str,
)
def test_cached_equals_uncached(changes):
    config = FROM_ABOVE.replace(**changes)
    transformer, (latents, timesteps, controls, _) = random_transformer(config), inputs_of(config, crowd(5, 6))
    whole = transformer.predict(latents, timesteps * (torch.arange(6) >= 6 - config.chunk), controls)
    cached = cached_predictions(transformer, latents, timesteps, controls, None)[-1]
    torch.testing.assert_close(cached, whole[:, :, :, -config.chunk :], **CLOSE)


@pytest.mark.parametrize("path", [gathered, tiled, FlexAttention.plan], ids=["gathered", "tiled", "flex"])
def test_every_attention_path_follows_the_groups_by_sight(path):
    config = FROM_ABOVE.replace(height=8, width=8, mates=1)
    controls = Controls.join([controls_of(config, crowd(3, 3, seed, spread=20)) for seed in (0, 1)], axis=0)
    rule, layout = attention_mask(config, controls[2:], controls[:2]), Layout.of(config, controls[2:], 2)
    _, (q, fresh, past), mask = joint_case(rule, layout)
    inputs = q.detach(), *(type(pair)(*(part.detach() for part in pair)) for pair in (fresh, past))
    ours = path(rule, q.new_zeros(1, 3), layout).joint(*inputs)
    torch.testing.assert_close(ours, dense(*inputs, mask), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("changes", "heard"),
    [
        ({}, [True, True]),
        ({"communication": "global"}, [True, True]),
        ({"local_hubs": 0, "global_hubs": 0}, [True, False]),
        ({"communication": "none"}, [False, False]),
    ],
    ids=str,
)
def test_a_far_player_is_heard_in_two_layers_and_only_through_the_hubs(changes, heard):
    config = FROM_ABOVE.replace(**changes)
    latents, *rest = inputs_of(config, standing((0, 0, 90), (0, 3, 90), (50, 0, 90)))
    random_transformer(config).predict(latents.requires_grad_(), *rest)[:, 0].sum().backward()
    assert [bool(view.any()) for view in latents.grad[0, 1:]] == heard


def test_colours_reach_other_views_also_of_players_whom_nobody_watches():
    model = WorldModel(random_transformer(FROM_ABOVE), HARVEST)
    scene = Episode.open(TESTS / "footage-harvest/ep-000").scene(size=(22, 22))
    scene = replace(scene, actions=scene.actions[:3], states=scene.states[:3])
    recoloured = replace(scene, colours=(scene.colours[0], "#000000", "#ffffff", "#000000"))
    alone = [played(model, one, watched=[0])[-1].frames for one in (scene, recoloured)]
    assert gap(*alone) > 0
    assert gap(views_of(model, scene)[0], views_of(model, recoloured)[0]) > 0


def covered_pixels(game, states, size):
    """bool [h, w] of the first view: where the state field finds a body."""
    config = PIXELS.replace(height=size[0], width=size[1], buttons=0, axes=0, state_field=True)
    field = random_transformer(config).state_field
    sight = plan_sight(config, controls_of(config, states, game), torch.device("cpu"))
    with_bodies, without = (field(one).pixels[0, 0, 0] for one in (sight, sight._replace(height=0 * sight.height)))
    return (with_bodies != without).any(-1).numpy()


@pytest.mark.parametrize("shows_self", [True, False])
def test_the_state_field_draws_boxes_from_above_along_their_yaw(shows_self):
    camera = Camera(projection="top_down", extent=(40, 20), turns=False, shows_self=shows_self)
    race = Game(name="race", fps=10, camera=camera, body=Body(length=8, width=4, height=1), metres_per_unit=0.5)
    expected = np.zeros((20, 40), bool)
    expected[7:13, 14:26], expected[2:14, 29:35] = shows_self, True  # with a margin of a quarter on every side
    assert np.array_equal(covered_pixels(race, standing((100, 50, 0), (112, 52, 90)), (20, 40)), expected)


def test_a_chase_camera_sees_its_own_body():
    states, chase = standing((0, 0, 30)), Game(name="chase", fps=10, camera=Camera(offset=(-5, 0, 0)))
    assert not covered_pixels(Game(name="plain", fps=10), states, (18, 32)).any()
    rows, columns = covered_pixels(chase, states, (18, 32)).nonzero()
    assert (columns.mean(), rows.min() < 9 < rows.max()) == (15.5, True)


def test_the_ground_remembers_the_same_for_every_view():
    config = FROM_ABOVE.replace(state_field=True, scene_memory=[{"cell": 0.7, "rows": 4099}])
    field, controls = random_transformer(config).state_field, controls_of(config, standing((0, 0, 90), (2, -3, 180)))
    sight = plan_sight(config, controls, torch.device("cpu"))
    field.memory[0].requires_grad_()
    pixels = field(sight).pixels[0, :, 0]
    # The point (-3.25, 1.25) in each view.
    rows = [
        torch.autograd.grad(pixel.sum(), field.memory[0], retain_graph=True)[0].any(1)
        for pixel in (pixels[0, 16, 4], pixels[1, 8, 19])
    ]
    assert rows[0].sum() == 4
    assert torch.equal(*rows)
