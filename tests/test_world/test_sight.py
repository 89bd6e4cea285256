import numpy as np
import pytest
from numpy.testing import assert_allclose

from multiplayer_wan.footage.video.fit import fit_frames, fit_game
from multiplayer_wan.world.game import Camera, Game
from multiplayer_wan.world.sight import in_picture, places_shown, project
from multiplayer_wan.world.state import States

KINDS = ["rotate", "shear", "chase", "turning", "upright"]


def random_world(kind, seed):
    random = np.random.default_rng(seed)
    if kind in ("turning", "upright"):
        extent, anchor = random.uniform(2, 200, 2).tolist(), random.uniform(0, 1, 2).tolist()
        camera = Camera(projection="top_down", extent=extent, anchor=anchor, turns=kind == "turning")
    else:
        camera = Camera(
            horizontal_fov=random.uniform(30, 130),
            vertical_fov=random.uniform(30, 110),
            pitch="shear" if kind == "shear" else "rotate",
            offset=(random.uniform(-8, 8, 3) * (kind == "chase")).tolist(),
        )
    angles = random.uniform(-400, 400, (3, 4)), random.uniform(-70, 70, (3, 4))
    states = States(random.uniform(-500, 500, (3, 4, 3)), *angles, np.ones((3, 4)), *np.ones((3, 3, 4), bool))
    return Game(name=kind, fps=10, camera=camera), states


def pixel_centres(size):
    return np.stack(np.meshgrid(*((np.arange(side) + 0.5) / side for side in size[::-1])), -1)


@pytest.mark.parametrize("kind", KINDS)
def test_each_place_is_projected_onto_the_pixel_that_shows_it(kind):
    for seed in range(20):
        game, states = random_world(kind, seed)
        shares, depth = project(places_shown(states, game, (5, 7))[0], states, game.camera)
        assert abs(shares - pixel_centres((5, 7)).reshape(-1, 2)).max() < 1e-4
        assert in_picture(shares).all()
        assert (depth > 0).all()


@pytest.mark.parametrize("size", [(40, 40), (21, 80), (30, 60), (120, 47)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fitted_game_shows_the_places_that_the_fitted_picture_does(kind, size):
    ramps = np.dstack([255 * pixel_centres((60, 120)), np.zeros((60, 120))]).round().astype(np.uint8)
    came_from = fit_frames(ramps, size)[..., :2].reshape(-1, 2) / 255
    for seed in range(3):
        game, states = random_world(kind, seed)
        places = places_shown(states, fit_game(game, (60, 120), size), size)[0]
        assert (
            abs(project(places, states, game.camera)[0] - came_from).max() < 0.015
        )  # a crop can be half a pixel off centre


@pytest.mark.parametrize("kind", ["turning", "upright"])
def test_a_top_down_player_stands_at_the_anchor_and_up_is_as_described(kind):
    game, states = random_world(kind, 0)
    up = np.radians(states.yaw if kind == "turning" else np.full_like(states.yaw, 90))
    points = np.stack([states.position, states.position + np.stack([np.cos(up), np.sin(up), 0 * up], -1)], 2)
    expected = np.array(game.camera.anchor) - [[0, 0], [0, 1 / game.camera.extent[1]]]
    assert_allclose(project(points, states, game.camera)[0], np.broadcast_to(expected, (3, 4, 2, 2)), atol=1e-4)
