"""The wall-ignoring model that a simulator is compared with."""

import numpy as np
from footage_tools import FOOTAGE

from multiplayer_wan.checkpoint.hub import SHIPPED, SMALL_MODEL
from multiplayer_wan.evaluation.simulation import baseline_errors, simulator_errors
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.world.simulator import Simulator


def test_one_short_match_is_not_learnt_by_heart():
    simulator = Simulator.load(SHIPPED / "checkpoints" / SMALL_MODEL)
    errors = simulator_errors(simulator, [Episode.open(FOOTAGE / "four-0")])
    assert errors["position_error_baseline"] > errors["position_error_frozen"] / 2


def test_it_learns_a_real_law_but_nothing_from_overlapping_windows():
    random = np.random.default_rng(0)
    spans = np.arange(80)[:, None] + [0, 8]
    terms = random.normal(size=(80, 3)) + 0j
    assert baseline_errors(terms, terms @ (1, 2j, 3), spans).mean() < 0.2
    # Each term marks a few neighbouring windows, which move alike.
    terms = np.eye(21)[(np.arange(80) + 2) // 4] + 0j
    np.testing.assert_allclose(baseline_errors(terms, terms.sum(1), spans), 1)
