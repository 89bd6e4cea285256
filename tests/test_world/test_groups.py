import pickle
from dataclasses import replace
from itertools import combinations, pairwise, product

import numpy as np
import pytest
from literal_partition import literal_groups

from multiplayer_wan.benchmarks.groups import bench_groups
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.world.cameras import camera_features, camera_to_world
from multiplayer_wan.world.codes import assign_codes
from multiplayer_wan.world.game import MAX_PLAYERS, Camera
from multiplayer_wan.world.groups import GroupTracker, slot_count
from multiplayer_wan.world.partition import Budget, choose_groups
from multiplayer_wan.world.state import States


def wander(players, frames, seed=0, spread=700.0):
    random = np.random.default_rng(seed)
    shape = (players, frames)
    position = random.normal(0, spread, (players, 1, 3)) + random.normal(0, spread / 12, (*shape, 3)).cumsum(1)
    yaw = random.uniform(-180, 180, (players, 1)) + random.normal(0, 8, shape).cumsum(1)
    flags = [np.ones(shape, bool) for _ in range(3)]
    return States(position * (1, 1, 0.1), yaw, random.normal(0, 10, shape), np.full(shape, 64.0), *flags)


def track(states, period=12, game=OPENCS2):
    return GroupTracker(game, period, states[:0]).advance(states)


def clashes(membership, codes):
    return sum(codes[a] == codes[b] for group in membership for a, b in combinations(np.flatnonzero(group), 2))


@pytest.mark.parametrize("players", [4, 6, 8, 10])
def test_search_equals_the_rule_as_stated(players):
    random = np.random.default_rng(players)
    kinds = [
        lambda shape: random.uniform(0, 0.5, shape),
        lambda shape: random.uniform(0.25, 1, shape),
        lambda shape: random.choice([0, 0.25, 0.3, 0.45, 0.6], shape),
        lambda shape: random.choice([0, 0, 0, 0.125, 0.5], shape),
        lambda shape: random.choice([0.5, 0.75], shape),
        lambda shape: random.uniform(0.7, 1, shape) * np.where(np.arange(players) < players - 1, 1, 0.45),
    ]
    for kind in kinds * (3 if players == 10 else 8):
        upper = np.triu(kind((players, players)), 1)
        relevance = upper + upper.T
        assert choose_groups(relevance, Budget.for_players(players)) == literal_groups(relevance.tolist())


@pytest.mark.parametrize("players", range(1, MAX_PLAYERS + 1))
def test_groups_keep_to_the_budget(players):
    budget = Budget.for_players(players)
    assert 1 <= slot_count(players) <= 8
    for spread in (30, 700, 9000):
        membership = track(wander(players, 25, players, spread))
        assert membership.shape == (25, slot_count(players), players)
        for groups in membership[::12].astype(int):
            sizes = groups.sum(1)
            assert ((sizes == 0) | (sizes >= 2) & (sizes <= budget.largest)).all()
            assert groups.sum(0).max() <= 2
            assert np.triu(groups @ groups.T, 1).max() <= 1
            assert (sizes * (sizes - 1)).sum() <= 2 * budget.pairs
            assert players == 1 or groups.any(0).mean() >= 0.5


@pytest.mark.parametrize("period", [1, 5, 12, 48])
def test_any_cut_into_calls_gives_the_same_groups(period):
    states = wander(6, 140)
    lead_in, clip = states[:20], states[20:]
    whole = GroupTracker(OPENCS2, period, lead_in).advance(clip)
    tracker = GroupTracker(OPENCS2, period, lead_in)
    pieces = [tracker.advance(clip[a:b]) for a, b in pairwise([0, 0, 1, 2, 12, 12, 48, 49, 97, 120])]
    assert np.array_equal(np.concatenate(pieces), whole)
    changes = np.flatnonzero((whole[1:] != whole[:-1]).any((1, 2))) + 1
    assert len(changes) and not (changes % period).any()


def test_the_future_changes_nothing():
    states = wander(8, 72)
    ours, theirs = track(states), track(states[:25].followed_by(wander(8, 47, seed=1)))
    assert np.array_equal(ours[:36], theirs[:36])
    assert not np.array_equal(ours[36:], theirs[36:])


def test_memory_does_not_grow():
    states = wander(4, 60)
    tracker = GroupTracker(OPENCS2, 12, states[:0])
    sizes = []
    for _ in range(20):
        tracker.advance(states)
        sizes.append(len(pickle.dumps(tracker)))
    assert max(sizes) - min(sizes) < 16


def test_players_are_grouped_only_while_present_even_when_dead():
    states = wander(4, 60, spread=30)
    states.present[0, :17] = states.present[1, 40:] = False
    states.alive[:] = states.logged[:] = states.present
    states.alive[2] = False
    states.yaw[:] = 0
    grouped = track(states).any(1).T
    assert not grouped[0, :24].any() and grouped[0, 24:].all()
    assert grouped[1, :40].all() and not grouped[1, 40:].any()
    assert grouped[2].all()


@pytest.mark.parametrize("present", [0, 1, 2, 3])
def test_a_nearly_empty_server(present):
    states = wander(10, 13, spread=9000)
    states.present[present:] = states.alive[present:] = False
    assert track(states)[-1].any(0).sum() == (present if present > 1 else 0)


def test_without_poses_everybody_present_is_one_group():
    states = replace(wander(12, 5), has_poses=False)
    states.present[3, 2:] = False
    membership = track(states)
    assert np.array_equal(membership[:, 0], states.present.T) and not membership[:, 1:].any()


def test_units_do_not_matter():
    states = wander(8, 60)
    in_metres = replace(states, position=states.position * 0.0254)
    assert np.array_equal(track(in_metres, game=OPENCS2.replace(metres_per_unit=1)), track(states))


def test_players_face_each_other_only_within_the_field_of_view():
    states = wander(2, 1)
    states.position[:, 0] = (0, 0, 0), (800, 0, 0)
    states.yaw[:, 0], states.pitch[:] = (30, 210), 0
    relevance = []
    for degrees in (50, 120):
        tracker = GroupTracker(OPENCS2.replace(camera=Camera(horizontal_fov=degrees)), 48, states[:0])
        tracker.advance(states)
        relevance.append(tracker.relevance[0, 1])
    assert relevance[0] < 0.3 and relevance[1] == pytest.approx(1 - 1 / 3 / 2**0.5)


def test_cameras_in_world_coordinates():
    states = wander(1, 2)
    states.position[:], states.yaw[:], states.pitch[0] = (32, 64, 0), 90, (0, 120)
    cameras = camera_to_world(states, metres_per_unit=0.5)
    np.testing.assert_allclose(camera_features(cameras, None)[0, 0], [1, 0, 0, 0.5, 0, 0, -1, 1, 0, 1, 0, 1], atol=1e-7)
    assert cameras[0, 1, 2, 1] > 0 and np.linalg.det(cameras[0, 1]) == pytest.approx(1)


def test_codes_never_change_while_the_pool_suffices():
    everybody = np.ones((1, 4), bool)
    assert assign_codes(everybody, 10).tolist() == [0, 1, 2, 3]
    assert assign_codes(everybody, 4, np.array([3, 1, 0, 2])).tolist() == [3, 1, 0, 2]


@pytest.mark.parametrize(("players", "pool"), [(12, 10), (20, 4), (32, 5), (32, 10)])
def test_group_mates_get_different_codes(players, pool):
    codes = None
    for membership in track(wander(players, 120, players))[::12]:
        codes = assign_codes(membership, pool, codes)
        assert clashes(membership, codes) == 0 and codes.max() < pool
        assert np.array_equal(assign_codes(membership, pool, codes), codes)


def test_codes_change_as_little_as_any_assignment_could():
    every_assignment = np.array(list(product(range(4), repeat=7)))
    start = np.arange(7) % 4
    for membership in track(wander(7, 240))[::12]:
        clash_free = every_assignment[clashes(membership, every_assignment.T) == 0]
        assert (assign_codes(membership, 4) != start).sum() == (clash_free != start).sum(1).min()


def test_codes_suit_several_frames_and_spread_evenly_over_a_small_pool():
    frames = np.zeros((2, 1, 6), bool)
    frames[0, 0, [0, 3]] = frames[1, 0, [1, 4]] = True
    assert clashes(frames[:, 0], assign_codes(frames, 3)) == 0
    assert np.bincount(assign_codes(np.ones((1, 9), bool), 3, np.zeros(9, int))).tolist() == [3, 3, 3]


def test_the_benchmark_groups_a_whole_crowd():
    assert bench_groups(20, decisions=2)["share_grouped"] == 1
