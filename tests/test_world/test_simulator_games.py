"""Simulators for games unlike the arena: a grid world from real logs, and cars from a bicycle model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.training.data.match_log import MatchLog
from multiplayer_wan.training.objectives import simulator_counts
from multiplayer_wan.training.objectives.simulator import Logs, SimulatorRecipe, train_simulator
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.simulator import Simulator
from multiplayer_wan.world.state import Actions, States

HARVEST = Path(__file__).parents[1] / "footage-harvest"
CAR = {"length": 5, "width": 2, "height": 1.5}
RACE = Game.parse({"name": "race", "fps": 10, "axes": ["throttle", "steer"], "body": CAR}, "the test")


def trained(out, game, logs, *changes):
    recipe = SimulatorRecipe.load("simulator", ["data=unread", f"out={out}", "warmup=5", "batch=64", *changes])
    train_simulator(recipe, Logs(game, None, logs))
    return Simulator.load(out / "model")


def followed(simulator, log, starts, frames):
    worlds, buttons = log.worlds[starts], len(simulator.game.buttons)
    for inputs in log.inputs[starts + np.arange(frames)[:, None]]:
        worlds = simulator.step_many(worlds, inputs[..., :buttons], inputs[..., buttons:])
    return worlds


def pressing(game, *keys):
    """One row, in which each player holds the buttons in one string."""
    buttons = np.array([[[name in held.split() for name in game.buttons]] for held in keys], np.float32)
    return Actions(buttons, buttons[..., :0])


@pytest.fixture(scope="module")
def episodes():
    return [Episode.open(folder) for folder in find_episodes(HARVEST)]


@pytest.fixture(scope="module")
def logs(episodes):
    return [MatchLog.read(episode) for episode in episodes]


@pytest.fixture(scope="module")
def harvest(tmp_path_factory, episodes, logs):
    return trained(tmp_path_factory.mktemp("harvest"), episodes[0].game, logs, "steps=20")


def test_a_grid_games_logs_are_followed_to_the_cell(harvest, logs):
    log, starts = logs[0], np.arange(len(logs[0]) - 1)
    worlds, real, lives = followed(harvest, log, starts, 1), log.worlds[starts + 1], log.survives[starts]
    assert (worlds.position == real.position).all(-1)[lives].mean() > 0.99
    assert (worlds.yaw == real.yaw % 360)[lives].all()


@pytest.mark.parametrize("scale", [1, 1 / 3])
def test_a_crowd_keeps_to_walked_cells_of_its_own(episodes, tmp_path, scale):
    game, random = episodes[0].game, np.random.default_rng(0)
    states = replace(episodes[0].states, position=episodes[0].states.position * scale)
    simulator = trained(tmp_path, game, [MatchLog.of(states, episodes[0].actions)], "steps=1")
    assert len(simulator.config.spawns) < 16
    buttons = (random.random((16, 100, len(game.buttons))) < 0.2).astype(np.float32)
    world = simulator.new_world(16)
    played = world.as_states().followed_by(simulator.rollout(world, Actions(buttons, buttons[..., :0]))[0])
    cells = (played.position / scale).round(9) @ [1, 1j, 0]
    assert np.isin(cells, episodes[0].states.position[states.alive] @ [1, 1j, 0]).all()
    assert set(played.yaw.flat) == {0, 90, 180, 270}
    assert all(len(set(frame)) == 16 for frame in cells.T)
    assert len(set(cells.flat)) > 60


def test_players_on_a_grid_stand_block_turn_and_come_back(harvest):
    world = harvest.new_world(16)
    idle = harvest.rollout(world, Actions.idle(harvest.game, 16, 40))[0]
    assert idle.alive.all()
    assert (idle.position == world.position[:, None]).all()
    assert (idle.yaw == world.yaw[:, None]).all()

    world = harvest.new_world(4).moved(0, (7, -7, 0), 0).moved(1, (9, -7, 0), 180)
    world = world.moved(2, (10, -4, 0), 270).moved(3, (10, 5, 0), 270)
    after = harvest.step(world, pressing(harvest.game, "forward", "forward", "forward turn_left", "forward"))
    assert after.position[:, :2].tolist() == [[8, -7], [9, -7], [10, -4], [10, 4]]
    assert after.yaw.tolist() == [0, 180, 0, 270]

    zapped = harvest.rollout(world.edited(0, alive=False), Actions.idle(harvest.game, 4, 5))[0]
    assert zapped.alive[0].tolist() == [False] * 4 + [True]


def test_a_zap_hits_only_where_the_logs_show_it_to(harvest, episodes, tmp_path):
    game, states, actions = harvest.game, episodes[0].states.of_players([0, 1])[:60], Actions.idle(harvest.game, 2, 60)
    position, yaw, alive = states.position.copy(), np.full((2, 60), 90.0), np.ones((2, 60), bool)
    position[1] = position[0] + [1, 2, 0]
    actions.buttons[0, ::6, game.buttons.index("zap")], alive[1, 1::6] = 1, False
    log = MatchLog.of(replace(states, position=position, yaw=yaw, alive=alive), actions)
    simulator = trained(tmp_path, game, [log], "steps=20")
    world = (
        simulator.new_world(4).moved(0, (7, -7, 0), 0).moved(1, (9, -6, 0)).moved(2, (9, -7, 0)).moved(3, (5, -6, 0))
    )
    assert simulator.step(world, pressing(game, "zap", "", "", "")).alive.tolist() == [True, False, True, True]
    assert simulator.step(world, pressing(game, "", "", "", "")).alive.all()


def test_points_for_apples_do_not_name_a_killer(harvest, logs):
    assert harvest.config.kill_score == 0
    for log in logs:
        assert (log.suspects == log.worlds.alive[:, None]).all()


def test_a_run_that_began_without_grid_rules_continues_without_them(episodes, logs, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(simulator_counts, "count_grid", lambda *_: None)
        trained(tmp_path, episodes[0].game, logs, "steps=1")
    saved = tmp_path / "model/simulator.json"
    saved.write_text(json.dumps({key: value for key, value in json.loads(saved.read_text()).items() if key != "grid"}))
    assert trained(tmp_path, episodes[0].game, logs, "steps=2").config.grid is None


def race(seed):
    random = np.random.default_rng(seed)
    axes = random.normal(0, 0.3, (4, 10, 2)).repeat(10, 1).astype(np.float32)
    speed, slip = 0.8 + 0.01 * axes[..., 0].cumsum(1), 0.3 * axes[..., 1]
    turn = speed * np.sin(slip) / 2.5
    yaw = random.uniform(0, 7, (4, 1)) + turn.cumsum(1) - turn
    moves = speed[..., None] * np.dstack([np.cos(yaw + slip), np.sin(yaw + slip), 0 * yaw])
    position = random.uniform(0, 100, (4, 1, 3)) * [1, 1, 0] + moves.cumsum(1) - moves
    zero, always = np.zeros(yaw.shape), np.ones(yaw.shape, bool)
    states = States(position, np.degrees(yaw), zero, zero + 1, always, always, always)
    return MatchLog.of(states, Actions(axes[..., :0], axes))


def test_cars_roll_from_the_start_and_steer(tmp_path):
    simulator = trained(tmp_path, RACE, [race(seed) for seed in range(8)], "steps=120", "unroll=2")
    log, starts = race(8), np.arange(0, 80, 4)
    first, real = log.worlds[starts], log.worlds.position[starts + 20]
    error = np.linalg.norm(followed(simulator, log, starts, 20).position - real, axis=-1)
    straight = np.linalg.norm(first.position + 20 * first.velocity - real, axis=-1)
    assert error[1:].mean() < straight[1:].mean() / 2
    assert error[0].mean() < straight[0].mean() / 5  # the first frame has no velocity

    world = simulator.new_world(8)
    assert np.sort(np.linalg.norm(world.position - world.position[:, None], axis=-1))[:, 1].min() > CAR["length"]
    last = simulator.rollout(world, Actions.idle(RACE, 8, 10))[1]
    assert last.alive.all()
    assert np.median(np.linalg.norm(last.position - world.position, axis=-1)) == pytest.approx(8, abs=1)

    head_on = simulator.new_world(2).moved(0, (40, 50, 0), 0).moved(1, (50, 50.1, 0), 180)
    crossing = simulator.rollout(head_on, Actions.idle(RACE, 2, 12))[0].position
    assert np.linalg.norm(np.diff(crossing, axis=1), axis=-1) == pytest.approx(0.8, abs=0.15)
