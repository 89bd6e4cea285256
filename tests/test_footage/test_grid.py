from dataclasses import replace

import numpy as np
import pytest
from footage_tools import FOOTAGE
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from multiplayer_wan.cli.main import app
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.preview.grid import Grid
from multiplayer_wan.footage.preview.minimap import Minimap
from multiplayer_wan.footage.video import ffmpeg
from multiplayer_wan.world.groups import GroupTracker
from multiplayer_wan.world.state import Actions


@pytest.fixture(scope="module")
def episode():
    return Episode.open(FOOTAGE / "four-1")


def draw(game, frames, actions, states, chunk=100, membership=None):
    grid = Grid(game, len(frames), frames.shape[2:4])
    groups = GroupTracker(game, 8, states[:0]).advance(states) if membership is None else membership
    spans = [slice(start, start + chunk) for start in range(0, len(states), chunk)]
    return np.concatenate([grid.draw(frames[:, s], actions[s], states[s], groups[s]) for s in spans])


def test_chunks_join_up(episode):
    inputs = (episode.game, episode.read_frames(0, 20), episode.actions[:20], episode.states[:20])
    assert_array_equal(draw(*inputs, chunk=3), draw(*inputs))


@pytest.mark.parametrize(
    ("players", "size", "buttons", "poses"),
    [
        (1, (72, 128), 6, True),
        (2, (48, 64), 0, False),
        (10, (352, 640), 23, True),
        (32, (72, 128), 23, True),
        (3, (333, 91), 6, True),
    ],
)
def test_every_view_is_shown(episode, players, size, buttons, poses):
    game = episode.game.replace(buttons=tuple(f"button {number}" for number in range(buttons)))
    states = replace(episode.states[:1].of_players([p % 4 for p in range(players)]), has_poses=poses)
    actions = Actions(np.ones((players, 1, buttons), np.float32), np.full((players, 1, 2), -170, np.float32))
    colours = np.array([[7 * player, 201, 3] for player in range(players)], np.uint8)
    picture = draw(game, np.broadcast_to(colours[:, None, None, None], (players, 1, *size, 3)), actions, states)[0]
    assert max(picture.shape) <= ffmpeg.MAX_SIDE
    areas = {int((picture == colour).all(-1).sum()) for colour in colours}
    assert len(areas) == 1
    assert areas.pop() >= min(size) ** 2


def test_inputs_and_death_show_in_that_players_tile(episode):
    frames, actions, states = episode.read_frames(0, 1), episode.actions[:1], episode.states[:1]
    nobody = np.zeros((1, 2, 4), bool)
    before = draw(episode.game, frames, actions, states, membership=nobody)[0]
    third = np.arange(4)[:, None] == 2
    dead = replace(states, alive=~third)
    changes = [
        (replace(actions, buttons=abs(actions.buttons - third[..., None])), states),
        (replace(actions, axes=actions.axes + 5 * third[..., None]), states),
        (actions, dead),
        (actions, replace(dead, present=~third)),
    ]
    pictures = [draw(episode.game, frames, *change, membership=nobody)[0] for change in changes]
    for picture in pictures:
        rows, columns = np.nonzero((picture != before)[:, :780].any(-1))
        assert rows.min() > before.shape[0] / 2
        assert columns.max() < 400
    assert (pictures[2] != pictures[3])[:, :400].any(), "dead and absent are told apart"


def test_the_map_has_y_up_and_shows_where_players_look(episode):
    states = episode.states[:1].of_players([0, 1])
    states = replace(states, position=np.array([[[0.0, 0, 0]], [[900, 900, 0]]]), yaw=np.array([[0.0], [270]]))
    minimap = Minimap(episode.game, [(255, 0, 0), (0, 255, 0)], (400, 400), 1, states)
    picture = np.asarray(minimap.draw(states, 0, np.zeros((1, 2), bool))).astype(int)
    markers, cones = [], []
    for channel in (0, 1):
        tint = picture[..., channel] - picture[..., 2]
        markers.append(np.argwhere(tint == 255).mean(0))
        cones.append(np.argwhere((tint > 30) & (tint < 150)).mean(0) - markers[-1])
    assert np.sign(markers[1] - markers[0]).tolist() == [-1, 1]
    assert cones[0][1] > 8 > abs(cones[0][0])
    assert cones[1][0] > 8 > abs(cones[1][1])


def test_view_command(tmp_path):
    out = tmp_path / "new folder" / "view.mp4"
    result = CliRunner().invoke(
        app, ["view", str(FOOTAGE / "four-0"), "--out", str(out), "--start", "1", "--seconds", "0.8"]
    )
    assert result.exit_code == 0, result.exception
    assert len(ffmpeg.probe(out).times) == 14
    assert ffmpeg.probe(out).has_rate(17.5)


@pytest.mark.parametrize("players", [2, 10, 32])
def test_groups_by_sight_are_lines_on_the_map_and_chips_above_the_reader(episode, players):
    game = episode.game.replace(camera={"projection": "top_down", "extent": (300, 300)})
    states = episode.states[:1].of_players([p % 4 for p in range(players)])
    frames, actions = np.zeros((players, 1, 88, 88, 3), np.uint8), Actions.idle(game, players, 1)
    alone = np.eye(players, dtype=bool)[None]
    first_reads_all = alone | (np.arange(players) == 0)[:, None]
    before, after = (draw(game, frames, actions, states, membership=groups)[0] for groups in (alone, first_reads_all))
    changed = (before != after).any(-1)
    assert changed[:34, :450].any()
    assert changed[:, -700:].any()
    assert not changed[34:, :900].any()


def test_the_map_shows_a_top_down_cameras_ground_and_a_box_body(episode):
    camera = {"projection": "top_down", "extent": (8, 4), "anchor": (0.5, 1), "turns": False}
    game = episode.game.replace(camera=camera, body={"length": 3, "width": 1, "height": 1}, metres_per_unit=1)
    states = replace(episode.states[:1].of_players([0]), position=np.zeros((1, 1, 3)), yaw=np.zeros((1, 1)))
    picture = np.asarray(Minimap(game, [(255, 0, 0)], (434, 400), None, states).draw(states, 0, np.ones((1, 1), bool)))
    tint, pixels_per_metre = picture[..., 0].astype(int) - picture[..., 2], 340 / 12
    for least_tint, expected in ((250, [[-0.5, -1.5], [0.5, 1.5]]), (20, [[-4, -4], [0.5, 4]])):
        places = (np.argwhere(tint > least_tint) - 200) / pixels_per_metre
        np.testing.assert_allclose([places.min(0), places.max(0)], expected, atol=0.1)


def test_view_command_from_above(tmp_path):
    episode = FOOTAGE.with_name("footage-harvest") / "ep-000"
    result = CliRunner().invoke(app, ["view", str(episode), "--out", str(tmp_path / "view.mp4"), "--seconds", "0.5"])
    assert result.exit_code == 0, result.exception
    assert len(ffmpeg.probe(tmp_path / "view.mp4").times) == 4
