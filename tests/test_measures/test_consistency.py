"""Players in place and agreement, on real footage with faults put in by hand."""

import runpy
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from multiplayer_wan.evaluation.rollouts import Stretch
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.truth import live_views
from multiplayer_wan.measures.consistency import Consistency, Referee
from multiplayer_wan.world.game import Body, Camera, Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.sight import places_shown
from multiplayer_wan.world.state import States

EPISODE = Episode.open(Path(__file__).parents[1] / "footage-harvest/ep-001")  # it has a green player on green grass
SAND, GRASS = (216, 202, 183), (160, 195, 102)


def cells(frames):
    """A view of them as [P, n, row, column, 8, 8, 3]."""
    return frames.reshape(*frames.shape[:2], 11, 8, 11, 8, 3).swapaxes(3, 4)


def others_in_view(states):
    """(view, frame, row, column) of each, worked out on Melting Pot's grid."""
    place = states.position @ (1, 1j, 0)
    ahead = (place[None] - place[:, None]) * np.exp(-1j * np.radians(states.yaw))[:, None]
    row, column = 9 - ahead.real.round().astype(int), 5 - ahead.imag.round().astype(int)
    seen = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < 11) & (abs(ahead) > 0) & states.alive
    view, _, frame = np.nonzero(seen := seen & states.alive[:, None])
    return view, frame, row[seen], column[seen]


OTHERS, LIVE = others_in_view(EPISODE.states), live_views(EPISODE)


@pytest.fixture(scope="module")
def real():
    return EPISODE.read_frames(0, LIVE.shape[1])


@pytest.fixture(scope="module")
def referee(real):
    return Referee(real, EPISODE.states, EPISODE.game, EPISODE.colours, LIVE)


def with_cells(real, where, patches):
    frames = real.copy()
    cells(frames)[where] = patches
    return frames


def apples(frames):
    return np.linalg.norm(cells(frames).mean((4, 5)) - (169, 159, 95), axis=-1) < 6


def test_real_footage_is_perfect_and_stills_are_not(real, referee):
    counts = referee(real)
    shares = counts.shares()
    assert 0.5 < shares.pop("agreement_chance") < 0.8
    assert shares == {"others_drawn": 1, "others_coloured": 1, "own_drawn": 1, "ghost_rate": 0, "agreement": 1}
    assert counts.cases()["others_drawn"] == LIVE[OTHERS[:2]].sum()
    for still in (real[:, :1], np.full(3, 128, np.uint8)):
        shares = referee(np.broadcast_to(still, real.shape)).shares()
        assert shares["others_drawn"] < 0.05 and shares["agreement"] < 0.4
    withered = referee(np.broadcast_to(np.uint8(SAND), real.shape)).shares()
    assert withered["agreement"] == withered["agreement_chance"]


@pytest.mark.parametrize("fault", ["ground", "apple", "half faded"])
def test_a_player_who_is_not_solidly_there_is_not_drawn(real, referee, fault):
    players = cells(real)[OTHERS]
    ground = players[:, :1, :1]
    patches = {"ground": ground, "apple": cells(real)[apples(real)][0], "half faded": players // 2 + ground // 2}
    shares = referee(with_cells(real, OTHERS, patches[fault])).shares()
    assert shares["others_drawn"] < 0.01 and shares["own_drawn"] == 1


def test_a_player_in_the_viewers_blue_is_drawn_but_miscoloured(real, referee):
    shares = referee(with_cells(real, OTHERS, cells(real)[*OTHERS[:2], 9, 5])).shares()
    assert shares["others_drawn"] > 0.99 and shares["others_coloured"] < 0.5


@pytest.mark.parametrize(("opacity", "found"), [(1, 1), (0.5, 1), (0.15, 0)])
def test_a_ghost_is_found_anywhere_unless_it_is_very_faint(real, referee, opacity, found):
    is_sand = (abs(cells(real).mean((4, 5)) - SAND).max(-1) < 5)[..., 2, 3]
    view, frame = np.nonzero(is_sand & LIVE)
    own, ground = cells(real)[view, frame, 9, 5], cells(real)[view, frame, 2, 3]
    shares = referee(with_cells(real, (view, frame, 2, 3), opacity * own + (1 - opacity) * ground)).shares()
    assert shares["ghost_rate"] == pytest.approx(found * len(view) / LIVE.sum(), abs=0.01)


def test_an_apple_against_none_is_disagreement_but_a_shared_mistake_is_not(real, referee):
    everybody = apples(real)
    assert referee(with_cells(real, everybody, GRASS)).shares()["agreement"] > 0.99
    everybody[:2] = False
    shares = referee(with_cells(real, everybody, GRASS)).shares()
    assert shares["agreement"] < 0.8 and shares["ghost_rate"] == 0


def test_rollouts_of_any_length_pool_by_their_cases(real, referee):
    short = Referee(real[:, :20], EPISODE.states, EPISODE.game, None, LIVE[:, :20])(real[:, :20] * 0)
    pooled = sum((short, whole := referee(real)), Consistency())
    assert pooled.shares()["own_drawn"] == whole.cases()["own_drawn"] / (LIVE.sum() + LIVE[:, :20].sum())
    assert pooled[20:].shares() == whole[20:].shares()


def test_with_nobody_live_nothing_is_measured(real):
    counts = Referee(real, EPISODE.states, EPISODE.game, EPISODE.colours, LIVE & False)(real)
    assert not any(counts.cases().values())


def test_the_apple_script_notices_apples_that_come_back():
    returns = runpy.run_path(str(Path(__file__).parents[2] / "examples/meltingpot/apples.py"))["returns"]
    rollout = Stretch(EPISODE, 0, len(EPISODE)).read(EPISODE.size)
    unseen, generated, real = np.transpose(list(returns(rollout.real, rollout)))
    assert unseen.min() > 0 and (generated == real).all() and real.mean() > 0.8
    frames = rollout.real.copy()
    is_grass = abs(cells(frames).mean((4, 5)) - GRASS).max(-1) < 6
    is_grass[:, ::2] = False
    cells(frames)[is_grass] = cells(frames)[apples(frames)][0]
    _, generated, real = np.transpose(list(returns(frames, rollout)))
    assert generated.mean() < real.mean() - 0.2


def standing(place, yaw):
    """From complex places [P, n] and headings in degrees."""
    zero, yes = np.zeros(place.shape), np.ones(place.shape, bool)
    return States(np.stack([place.real, place.imag, zero], -1), zero + yaw, zero, zero + 1.5, yes, yes, yes)


def test_cars_count_when_in_place_and_haunt_when_they_lag():
    camera = Camera(projection="top_down", extent=(40, 40), turns=False)
    game = Game(name="race", fps=10, camera=camera, body=Body(radius=1, height=1, length=5, width=2))
    angle = 0.25 * np.arange(30) + [[0], [2]]
    states = standing(9 * np.exp(1j * angle), np.degrees(angle) + 90)
    points = places_shown(states, game, (96, 96))[0] @ (1, 1j, 0)

    def film(lag):
        frames = np.full((*points.shape, 3), 100, np.uint8)
        for car, colour in zip(angle - 0.25 * lag, ((220, 40, 40), (40, 90, 230)), strict=True):
            local = points * np.exp(-1j * car)[:, None] - 9
            frames[(abs(local.real) < 1) & (abs(local.imag) < 2.5)] = colour
        return frames.reshape(2, 30, 96, 96, 3)

    referee = Referee(film(0), states, game, None, states.alive)
    right, swapped, late = (referee(frames).shares() for frames in (film(0), film(0)[..., ::-1], film(5)))
    assert right["others_drawn"] == right["others_coloured"] == right["own_drawn"] == swapped["others_drawn"] == 1
    assert swapped["others_coloured"] == late["others_drawn"] == right["ghost_rate"] == 0
    assert late["ghost_rate"] > 0.7


def test_perspective_views_meet_on_the_mesh_and_walls_hide_players():
    corners = np.array([(6, -20, -9), (6, 20, -9), (6, 20, 9), (6, -20, 9)], float)
    wall, game = Level(corners[[[0, 1, 2], [0, 2, 3]]]), Game(name="room", fps=4)
    states = standing(np.repeat([[-1j], [1j], [9]], 24, 1), 0)
    points, on_wall = places_shown(states, game, (72, 128), wall)
    is_lamp = on_wall & (abs(points[..., 1:] - (0, 1.5)) < 1.5).all(-1) & (np.arange(24) >= 12)[:, None]
    real = np.where(is_lamp[..., None], np.uint8([250, 220, 0]), np.uint8(60)).reshape(3, 24, 72, 128, 3)
    unlit = real.copy()
    unlit[0] = 60
    referee = Referee(real, states, game, None, states.alive, wall)
    assert referee(real).shares()["agreement"] == 1 and referee(unlit)[12:].shares()["agreement"] < 0.3
    assert referee(real).cases()["others_drawn"] == 0
    no_mesh = Referee(real, states, game, None, states.alive)(real).cases()
    assert no_mesh["others_drawn"] == 2 * 24 and no_mesh["agreement"] == 0
    assert not any(Referee(real, replace(states, has_poses=False), game, None, states.alive)(real).cases().values())


def test_bodies_smaller_than_a_pixel_are_not_searched_for(real):
    game = EPISODE.game.replace(body=Body(radius=0.02, height=1))
    tracemalloc.start()
    counts = Referee(real[:, :8], EPISODE.states[:8], game, None, LIVE[:, :8])(real[:, 8:16])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not any(counts.cases().values())
    assert peak < 50e6
