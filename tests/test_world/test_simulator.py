"""The shipped simulator is tried in a room that it never saw; training is tried on short real logs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from footage_tools import FOOTAGE, copy_players, edit_log, fingerprint
from typer.testing import CliRunner

from multiplayer_wan.cli.main import app
from multiplayer_wan.errors import InputError
from multiplayer_wan.evaluation.simulation import log_errors, random_play, simulator_errors
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.multics import read_cases
from multiplayer_wan.footage.opencs2 import OPENCS2
from multiplayer_wan.footage.record.level import Sector, level_triangles
from multiplayer_wan.training.data.match_log import MatchLog
from multiplayer_wan.training.objectives.simulator import Logs, SimulatorRecipe, train_simulator
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import Simulator
from multiplayer_wan.world.state import Actions
from multiplayer_wan.world.world_state import WorldState

SHIPPED = Path(__file__).parents[2] / "checkpoints/arena-small"
HELD_OUT = Path(__file__).parents[1] / "held_out_logs"  # the two matches that the shipped simulator's run held out


def room(low, high):
    corners = np.array([(low, low), (high, low), (high, high), (low, high)], float)
    return Level(level_triangles([Sector(0, 268, np.stack([corners, np.roll(corners, 1, 0)], 1))]))


ROOM = room(-500, 1600)  # around the arena's spawn points
FAR = np.array([5000, 5000, 0])  # from the arena, whose barrels and lava the simulator remembers
HALL = room(4400, 6500)


def with_wall(level, start, end, top=268, thickness=2):
    return level.with_wall(FAR[:2] + start, FAR[:2] + end, 0, top, thickness)


@pytest.fixture(scope="module")
def simulator():
    return Simulator.load(SHIPPED)


@pytest.fixture(scope="module")
def episodes():
    return [Episode.open(folder) for folder in find_episodes(FOOTAGE)]


def placed(simulator, *poses, seed=0):
    world = simulator.new_world(len(poses), seed)
    for player, (*position, yaw) in enumerate(poses):
        world = world.moved(player, FAR + position, yaw)
    return world


def holding(simulator, frames, *keys):
    """Each player holds the buttons in one string."""
    buttons = np.array([[name in held.split() for name in simulator.game.buttons] for held in keys], np.float32)
    return Actions(buttons[:, None].repeat(frames, 1), np.zeros((len(keys), frames, 2), np.float32))


def mashing(players, frames):
    random = np.random.default_rng(0)
    buttons = (random.random((players, frames // 10, 6)) < 0.4).repeat(10, 1)
    return Actions(buttons.astype(np.float32), random.normal(0, 4, (players, frames, 2)).astype(np.float32))


def assert_same(one, other):
    for name, array in vars(one).items():
        np.testing.assert_array_equal(array, getattr(other, name), name, strict=True)


def duel(simulator, level, keys="attack", yaw=0, frames=35):
    """64 worlds in which player 0 holds `keys`, 300 units from player 1. Returns each frame's batch."""
    world = placed(simulator, (800, 1200, 0, yaw), (1100, 1200, 0, 180))
    frames_so_far = [WorldState.stack([world.replace(seed=seed) for seed in range(64)])]
    actions = holding(simulator, 1, keys, "")
    for _ in range(frames):
        inputs = (np.repeat(array[None, :, 0], 64, 0) for array in (actions.buttons, actions.axes))
        frames_so_far.append(simulator.step_many(frames_so_far[-1], *inputs, level))
    return WorldState.stack(frames_so_far)


def test_keys_move_a_player_and_one_who_stands_stays_put(simulator):
    world = placed(simulator, (0, 0, 0, 90), (400, 0, 0, 90), (800, 0, 0, 90))
    states, last = simulator.rollout(world, holding(simulator, 35, "forward", "right", ""), HALL)
    assert len(states) == 35
    assert_same(states[-1:], last.as_states())
    forward, right, standing = last.position - world.position
    assert forward[1] > 400 > 20 * abs(forward[0])
    assert right[0] > 300 > 15 * abs(right[1])
    assert abs(standing).max() < 0.5
    assert last.eye_height == pytest.approx(41, abs=0.5)


@pytest.mark.parametrize("degrees", [0, 20, 45, 200])
def test_an_added_wall_stops_a_player_at_the_bodys_radius(simulator, degrees):
    ahead = np.exp(1j * np.radians(degrees))
    ends = [((ahead * point).real, (ahead * point).imag) for point in (200 - 300j, 200 + 300j)]
    world, actions = placed(simulator, (0, 0, 0, degrees)), holding(simulator, 35, "forward")
    free, blocked = (
        (simulator.rollout(world, actions, level)[0].position[0] - FAR) @ [ahead.real, ahead.imag, 0]
        for level in (HALL, with_wall(HALL, *ends))
    )
    assert free[-1] > 400
    assert blocked.max() < 190
    assert blocked[-1] == pytest.approx(199 - 16, abs=3)


def test_a_player_slides_along_a_wall_and_is_stopped_by_another_player(simulator):
    world = placed(simulator, (1400, 0, 0, 45), (0, 0, 0, 0), (200, 0, 0, 0))
    last = simulator.rollout(world, holding(simulator, 30, "forward", "forward", ""), HALL)[1].position - FAR
    assert last[0, 0] == pytest.approx(1500 - 16, abs=2)
    assert last[0, 1] > 200
    assert last[1, 0] < 180


def test_a_player_climbs_stairs_and_falls_off_the_top(simulator):
    stairs = HALL
    for step in range(6):
        stairs = with_wall(stairs, (100 + 48 * step, -200), (100 + 48 * step, 200), 10 + 10 * step, thickness=48)
    world = placed(simulator, (0, 0, 0, 0))
    height = simulator.rollout(world, holding(simulator, 45, "forward"), stairs)[0].position[0, :, 2]
    assert height.max() == pytest.approx(60, abs=3)
    assert height[-1] == pytest.approx(0, abs=0.5)
    assert np.diff(height).min() > -30  # a fall takes several frames


def test_shots_hurt_kill_and_score_and_the_dead_come_back(simulator):
    frames = duel(simulator, HALL, frames=60)
    died = frames.alive[:-1, :, 1] & ~frames.alive[1:, :, 1]
    assert (frames.health[:35, :, 1].min(0) < 100).mean() > 0.7
    assert ((frames.health[..., 1] < 100) & frames.alive[..., 1]).any()
    assert died.any(0).mean() > 0.5
    assert (np.diff(frames.score[..., 0], axis=0)[died] == 1).mean() > 0.9
    frame, world = np.argwhere(died)[0]
    assert not frames.alive[frame + 1 : frame + 19, world, 1].any()
    back = frames[frame + 19, world]
    assert back.health[1] == 100
    assert (*back.position[1], back.yaw[1]) in simulator.config.spawns


def test_harm_is_rare_without_a_shot_a_good_aim_or_a_clear_line(simulator):
    walled = with_wall(HALL, (950, 900), (950, 1500))
    for frames in (duel(simulator, HALL, keys=""), duel(simulator, HALL, yaw=180), duel(simulator, walled)):
        assert (frames.health[..., 1].min(0) < 100).mean() < 0.25


def test_nobody_leaves_the_level_whatever_the_weights(simulator):
    wild = Simulator.load(SHIPPED)
    torch.manual_seed(0)
    for weight in wild.movement.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    for model in (simulator, wild):
        result = random_play(model, ROOM, players=16, seconds=20)
        assert result["players_outside"] == 0
        assert result["distance_per_player"] > 1000
    closet = room(300, 450)
    assert random_play(wild, closet, players=2, seconds=5)["players_outside"] == 0
    assert random_play(simulator, Level(closet.triangles[closet.normals[:, 2] > 0]), 2, 5)["players_outside"] > 0


def test_a_restored_state_has_the_same_future_and_another_seed_has_not(simulator, tmp_path):
    actions = mashing(12, 120)
    middle = simulator.rollout(simulator.new_world(12, 5, ROOM), actions[:20], ROOM)[1]
    middle.save(tmp_path / "world.safetensors")
    simulator.save(tmp_path)
    states, last = simulator.rollout(middle, actions[20:], ROOM)
    assert not states.alive.all()
    restored = WorldState.load(tmp_path / "world.safetensors")
    assert_same(Simulator.load(tmp_path).rollout(restored, actions[20:], ROOM)[1], last)
    assert (simulator.rollout(middle.replace(seed=6), actions[20:], ROOM)[0].alive != states.alive).any()


def test_worlds_in_a_batch_do_not_affect_each_other(simulator):
    worlds, actions = [simulator.new_world(5, seed, ROOM) for seed in range(3)], mashing(15, 10)[:1]
    buttons, axes = actions.buttons.reshape(3, 5, 6), actions.axes.reshape(3, 5, 2)
    batch = simulator.step_many(WorldState.stack(worlds), buttons, axes, ROOM)
    alone = simulator.step(worlds[1], actions.of_players(range(5, 10)), ROOM)
    np.testing.assert_allclose(batch[1].position, alone.position, atol=1e-3)


def test_players_join_leave_and_get_a_spawn_point_each(simulator):
    world = simulator.joined(simulator.new_world(19, 1))
    assert len(np.unique(world.position, axis=0)) == 20
    gone = world.edited(3, present=False, score=2)
    states, last = simulator.rollout(gone, mashing(20, 40))
    assert not states.alive[3].any()
    assert (states.position[3] == world.position[3]).all()
    back = simulator.spawned(last, [3])
    assert (back.alive[3], back.health[3], back.score[3]) == (True, 100, 2)
    assert world.present.all()


def test_a_state_is_read_from_one_frame_or_many(simulator, episodes):
    states, actions = episodes[0].states, episodes[0].actions
    one, many = WorldState.from_states(states[30:31], health=[1, 2, 3, 4]), WorldState.from_states(states[:31])
    assert_same(one.as_states(), states[30:31])
    assert one.health.tolist() == [1, 2, 3, 4]
    assert not one.velocity.any()
    np.testing.assert_array_equal(many.velocity, states.position[:, 30] - states.position[:, 29])
    assert simulator.step(one, actions[30:31]).frame == 1


def test_real_matches_are_followed_twice_as_well_as_by_ignoring_walls(simulator, tmp_path):
    data = Path(shutil.copytree(HELD_OUT, tmp_path / "data"))
    shutil.copy(SHIPPED / "level.ply", data)
    for player in data.glob("*/player=*"):
        (player / "video.mp4").touch()
    errors = simulator_errors(simulator, [Episode.open(folder) for folder in find_episodes(data)])
    assert errors["position_error"] < errors["position_error_baseline"] / 2
    assert errors["position_error_baseline"] < errors["position_error_frozen"] / 2
    assert errors["height_error"] < errors["height_error_frozen"] / 3
    for event in ("hit", "death"):
        assert errors[f"{event}_precision"] > 5 * errors[f"{event}_precision_floor"]
    assert errors["killer_accuracy"] > 2 * errors["killer_accuracy_floor"]


def train(data, out, *changes):
    arguments = ["train", "simulator", f"data={data}", f"out={out}", "steps=6", "batch=16", "model.cells=6", *changes]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_a_stopped_run_continues_to_the_same_model(tmp_path, episodes):
    data = Path(shutil.copytree(FOOTAGE, tmp_path / "data"))
    ROOM.save(data / "level.ply")
    (data / "game.yaml").write_text((FOOTAGE / "game.yaml").read_text() + "level: level.ply\n")
    for video in data.rglob("*.mp4"):
        video.write_bytes(b"")
    assert "with a level mesh" in train(data, tmp_path / "whole", "--dry-run").output
    assert "Held out at step 6" in train(data, tmp_path / "whole").output
    assert "step 2 of 6" in train(data, tmp_path / "parts", "stop_after=2").output
    train(data, tmp_path / "parts")
    assert fingerprint(tmp_path / "parts/model") == fingerprint(tmp_path / "whole/model")
    assert np.isfinite(list(simulator_errors(Simulator.load(tmp_path / "parts/model"), episodes).values())).all()
    with pytest.raises(InputError, match="different run, whose seed"):
        train(data, tmp_path / "parts", "seed=1")


def test_opencs2_is_learned_from_logs_without_a_mesh_health_or_respawns(tmp_path):
    inputs = Path(__file__).parents[1] / "reference/inputs"
    scenes = [scene for path in sorted(inputs.glob("*/inputs.csv")) for scene in read_cases(path, (8, 8)).values()]
    logs = [MatchLog.of(scene.states, scene.actions) for scene in scenes]
    changes = [f"data={inputs}", f"out={tmp_path}", "steps=150", "warmup=10", "batch=64"]
    train_simulator(SimulatorRecipe.load("simulator", changes), Logs(OPENCS2, None, logs[1:]))
    simulator = Simulator.load(tmp_path / "model")
    errors = log_errors(simulator, [(logs[0], None)])
    assert errors["position_error"] < 0.7 * errors["position_error_frozen"]
    assert not any(simulator.config.respawn_chances)
    assert simulator.step(simulator.new_world(10), scenes[0].actions[:1]).alive.all()


def test_a_game_that_turns_with_keys_and_has_one_player_trains(tmp_path):
    episode = copy_players(tmp_path / "data")
    (tmp_path / "data/game.yaml").write_text("name: plain\nfps: 17.5\nbuttons: [forward]\n")
    edit_log(episode, lambda log: log[["t", "forward", "x", "y", "z", "yaw", "pitch"]])
    train(tmp_path / "data", tmp_path / "out")
    simulator = Simulator.load(tmp_path / "out/model")
    world = simulator.new_world(1)
    assert simulator.rollout(world, Episode.open(episode).actions[:5])[1].yaw != world.yaw


def test_bad_input_is_named(simulator, episodes, tmp_path):
    world, actions = simulator.new_world(2), holding(simulator, 1, "", "")
    edit_log(copy_players(tmp_path / "data"), lambda log: log.drop(columns=["x", "y", "z", "yaw", "pitch"]))
    simulator.save(tmp_path / "cut")
    (tmp_path / "cut/simulator.safetensors").write_bytes(b"1234")
    simulator.save(tmp_path / "mixed")
    config = json.loads((SHIPPED / "simulator.json").read_text())
    (tmp_path / "mixed/simulator.json").write_text(json.dumps(config | {"sizes": {"width": 5}}))
    for fault, message in (
        (lambda: simulator.step(world, holding(simulator, 1, "")), "do not fit 2 players"),
        (lambda: simulator.step(world, holding(simulator, 2, "", "")), "one row"),
        (lambda: simulator.step(world, Actions(actions.buttons, actions.axes + np.nan)), "finite"),
        (lambda: simulator.new_world(33), "1 to 32"),
        (lambda: world.moved(2, (0, 0, 0)), "player 2"),
        (lambda: world.moved(0, (0, 0)), r"position: expected finite numbers of shape \[3\]"),
        (lambda: world.replace(helth=1), "no 'helth'"),
        (lambda: WorldState.load(SHIPPED / "simulator.safetensors"), "not a saved world state"),
        (lambda: Simulator.load(tmp_path), "has no simulator.json"),
        (lambda: Simulator.load(tmp_path / "cut"), "truncated"),
        (lambda: Simulator.load(tmp_path / "mixed"), "not the model"),
        (lambda: train(tmp_path / "data", tmp_path / "out"), "needs logs with poses"),
    ):
        with pytest.raises(InputError, match=message):
            fault()
    assert not (tmp_path / "out").exists()


def test_players_who_stand_idle_come_to_no_harm(simulator):
    level = Level.load(SHIPPED / "level.ply")
    worlds = simulator.new_worlds(20, range(8), level)
    for _ in range(175):
        worlds = simulator.step_many(worlds, np.zeros((8, 20, 6)), np.zeros((8, 20, 2)), level)
        assert (worlds.health == 100).all()
