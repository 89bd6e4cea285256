from types import SimpleNamespace

import numpy as np
import pytest
from test_world.test_simulator import HALL, SHIPPED, placed, with_wall

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.play.bots import load_bots
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import Simulator

SIMULATOR, LEVEL = Simulator.load(SHIPPED), Level.load(SHIPPED / "level.ply")
MODEL = SimpleNamespace(game=SIMULATOR.game, simulator=SIMULATOR)


def play(bots, world, level, seats, frames):
    """Each frame's world, and the inputs [frames, P, columns]. The other seats stand still."""
    worlds, inputs = [world], np.zeros((frames, 1, world.players, 8), np.float32)
    for row in inputs:
        row[0, seats] = np.concatenate(bots.act(worlds[-1], level, seats), 1)
        worlds.append(SIMULATOR.step_many(worlds[-1][None], row[..., :6], row[..., 6:], level)[0])
    return world.stack(worlds), inputs[:, 0]


@pytest.mark.parametrize("level", [LEVEL, None], ids=["mesh", "no mesh"])
def test_bots_roam_and_kill(level):
    worlds, _ = play(load_bots(MODEL, None, 0), SIMULATOR.new_world(8, 0, level), level, list(range(8)), 260)
    assert np.linalg.norm(worlds.velocity, axis=-1).sum(0).min() > 1000
    assert (np.diff(worlds.score, axis=0) > 0).sum() >= 3


def test_a_bot_turns_on_an_opponent_and_fires_after_a_while_but_not_through_a_wall():
    world = placed(SIMULATOR, (0, 0, 0, 40), (400, 0, 0, 0))
    attack = play(load_bots(MODEL), world, HALL, [0], 35)[1][:, 0, 4]
    assert attack.any()
    assert not attack[:7].any()
    assert not play(load_bots(MODEL), world, with_wall(HALL, (200, -600), (200, 1500)), [0], 35)[1][:, 0, 4].any()


@pytest.mark.parametrize("policy", [None, "arena-small"])
def test_a_seed_decides_the_play_and_only_the_living_act(policy):
    world = SIMULATOR.new_world(5, 0, LEVEL).edited(3, present=False)
    one, same, other = (play(load_bots(MODEL, policy, seed), world, LEVEL, [4, 3, 0], 12)[1] for seed in (1, 1, 2))
    np.testing.assert_array_equal(one, same)
    assert (one != other).any()
    assert not one[:, 3].any()
    bots = load_bots(MODEL, policy)
    assert [array.shape for array in bots.act(world, LEVEL, [])] == [(0, 6), (0, 2)]
    assert np.isfinite(bots.act(SIMULATOR.new_world(1), None, [0])[1]).all()


def test_bots_use_another_games_columns_and_a_policy_refuses_its_rate():
    model = SimpleNamespace(game=OPENCS2, simulator=None)
    bots, world = load_bots(model), placed(SIMULATOR, (0, 0, 0, 0), (800, 0, 0, 180))
    buttons, axes = map(np.concatenate, zip(*(bots.act(world, None, [0, 1]) for _ in range(64)), strict=True))
    assert buttons.dtype == axes.dtype == np.float32
    pressed = {name for name, column in zip(OPENCS2.buttons, buttons.T, strict=True) if column.any()}
    assert {"forward", "attack"} <= pressed <= {"forward", "back", "left", "right", "attack", "use"}
    with pytest.raises(InputError, match=r"17\.5 frames a second"):
        load_bots(model, "arena-small")
