from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from footage_tools import FOOTAGE

from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.world.lattice import Lattice, find_lattice


def states_in(folder):
    return [Episode.open(episode).states for episode in find_episodes(folder)]


@pytest.fixture(scope="module")
def harvest():
    return states_in(Path(__file__).parents[1] / "footage-harvest")


def test_melting_pot_moves_by_cells_and_right_angles(harvest):
    assert find_lattice(harvest) == Lattice(step=1, offset=(0, 0), yaw_step=90)


def test_a_grid_is_found_in_other_units_through_rounding(harvest):
    rounded = [replace(each, position=(each.position / 3 + 0.1).round(2), yaw=each.yaw + 0.02) for each in harvest]
    lattice = find_lattice(rounded)
    assert (lattice.step, *lattice.offset, lattice.yaw_step) == pytest.approx((1 / 3, 0.1, 0.1, 90), abs=0.005)
    np.testing.assert_array_equal(lattice.cell(rounded[0].position), harvest[0].position[..., :2])


def test_continuous_and_motionless_games_have_no_grid(harvest):
    doom, states = states_in(FOOTAGE), harvest[0]
    starts = np.random.default_rng(0).random((states.players, 1, 3))
    assert find_lattice(doom) is None
    assert find_lattice([replace(each, position=each.position.round(), yaw=0 * each.yaw) for each in doom]) is None
    assert find_lattice([replace(states, position=states.position + starts)]) is None
    assert find_lattice([replace(states, yaw=states.yaw + 40 * starts[..., 0])]) is None
    assert find_lattice([states[:1]]) is None
