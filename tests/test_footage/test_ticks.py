import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.ticks import align, to_states
from multiplayer_wan.world.game import Game

GAME = Game(name="test", fps=10, buttons=("Fire",), axes=("delta_yaw", "pedal"))
STILL = {"x": 0.0, "y": 0.0, "z": 0.0, "yaw": 0.0, "pitch": 0.0}


def aligned(t, **columns):
    return align(pd.DataFrame({"t": t, "fire": 0, "delta_yaw": 0.0, "pedal": 0.0} | columns), GAME)


def test_a_fast_log_keeps_taps_adds_turns_and_averages_levels():
    ticks = aligned(np.arange(8) / 40, fire=[0, 1, 0, 0, 0, 0, 0, 0], delta_yaw=np.arange(8), pedal=np.arange(8))
    assert ticks[["Fire", "delta_yaw", "pedal"]].to_numpy().tolist() == [[1, 6, 1.5], [0, 22, 5.5]]


def test_a_slow_log_is_shared_out_and_yaw_takes_the_short_way():
    ticks = aligned(
        [0, 0.2, 0.4], fire=[1, 0, 0], delta_yaw=[20, 0, 0], **STILL | {"x": [0, 4, 4], "yaw": [350, 10, 10]}
    )
    assert ticks["Fire"].tolist() == [1, 1, 0, 0, 0, 0]
    assert ticks["delta_yaw"].tolist() == [10, 10, 0, 0, 0, 0]
    assert ticks["x"][1] == 2
    assert ticks["yaw"][1] % 360 == 0
    assert "logged" not in ticks


def test_a_log_of_events_has_no_gaps():
    ticks = aligned([0, 0.22, 0.58, 0.81, 0.82, 2.0], fire=[0, 1, 0, 1, 0, 0], pedal=[0, 1, 1, 0, 0, 0])
    assert np.flatnonzero(ticks["Fire"]).tolist() == [2, 3, 4, 5, 8]
    assert_allclose(ticks["pedal"][1:4], [0, 0.8, 1], atol=1e-6)
    assert len(ticks) == 21
    assert "logged" not in ticks


def test_rows_that_share_a_time_all_count():
    ticks = aligned([0, 0.1, 0.1, 0.1, 0.2, 0.3], delta_yaw=[1, 2, 3, 4, 5, 6])
    assert ticks["delta_yaw"].tolist() == [1, 9, 5, 6]


def test_a_row_written_twice_counts_once():
    assert aligned([0, 0.1, 0.1, 0.2, 0.3], delta_yaw=[1, 2, 2, 3, 4])["delta_yaw"].tolist() == [1, 2, 3, 4]


def test_a_respawn_is_a_cut_and_a_dead_pose_may_be_blank():
    ticks = aligned([0, 0.2, 0.4], alive=[1, 0, 1], **STILL | {"x": [1, np.nan, 900]})
    assert ticks["x"].tolist() == [1, 1, 1, 1, 900, 900]
    assert ticks["alive"].tolist() == [True, True, False, False, True, True]


def test_aligning_twice_changes_nothing():
    t = np.delete(np.arange(20, 90) / 33, range(30, 40))
    once = aligned(t, fire=t % 1 > 0.5, delta_yaw=np.sin(t), pedal=np.cos(t), **STILL | {"x": t})
    assert not once["present"][0]
    assert (once["present"] & ~once["logged"]).sum() == 3
    pd.testing.assert_frame_equal(align(once, GAME), once)


def test_eye_height_defaults_to_a_person():
    assert to_states([aligned([0], **STILL)], GAME).eye_height.tolist() == [[1.6]]


def test_an_input_cannot_take_a_pose_column():
    with pytest.raises(InputError, match="cannot be named 'pitch'"):
        align(pd.DataFrame({"t": [0], "pitch": [0]}), Game(name="flight", fps=10, axes=("Pitch",)))
