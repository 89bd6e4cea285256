import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from footage_tools import edit_log, resave_video

from multiplayer_wan.footage.check import check_episode
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.episode_writer import write_episode
from multiplayer_wan.footage.video import VideoWriter
from multiplayer_wan.world.game import Game

SHIPPED = Path(__file__).parents[2] / "examples" / "meltingpot"


@pytest.fixture
def episode(tmp_path):
    shutil.copytree(find_episodes(SHIPPED / "footage")[0] / "player=00", tmp_path / "match" / "player=00")
    shutil.copy(SHIPPED / "footage" / "game.yaml", tmp_path)
    return tmp_path / "match"


def faults(episode):
    return [str(finding) for finding in check_episode(episode).findings if finding.is_fault]


def test_the_shipped_footage_is_sound_small_and_of_one_game():
    four, ten = (find_episodes(SHIPPED / name)[0] for name in ("footage", "ten-players"))
    assert faults(four) == []
    assert Episode.open(four).game == Episode.open(ten).game
    assert sum(path.stat().st_size for path in (SHIPPED / "footage").rglob("*.*")) < 4.5e6


@pytest.mark.parametrize(
    "mistake",
    [
        {"y": lambda log: -log.y},
        {"yaw": lambda log: 90 - log.yaw},
        {"x": lambda log: 8 * log.x, "y": lambda log: 8 * log.y},
    ],
    ids=["y points down", "yaw is a compass bearing", "pixels for cells"],
)
def test_wrong_poses_are_noticed(episode, mistake):
    edit_log(episode, lambda log: log.assign(**mistake))
    assert any(fault.startswith("poses: player 0: the ground does not move") for fault in faults(episode))
    assert check_episode(episode).usable_player_hours == 0


def test_a_delay_is_measured_and_the_advice_cures_it(episode):
    resave_video(episode, "video.mp4", "-vf", "tpad=start=2:start_mode=clone", "-crf", "12")
    assert any("2 frames behind the log; in offsets.csv, add +0.250" in fault for fault in faults(episode))
    (episode / "offsets.csv").write_text("player,video_start,log_start\n0,0.25,0")
    assert faults(episode) == []


def test_a_freeze_is_noticed(episode):
    resave_video(episode, "video.mp4", "-vf", "split[a][b];[a][b]freezeframes=first=150:last=170:replace=150")
    assert [fault.split(":")[0] for fault in faults(episode)] == ["frozen"]


def test_walking_along_a_plain_wall_is_no_freeze(tmp_path):
    game = Game(name="wall", fps=8, camera={"projection": "top_down", "extent": (8, 8), "turns": False})
    frames = np.zeros((24, 32, 32, 3), np.uint8)
    frames[:, :6] = 200
    with write_episode(tmp_path, "match", game) as episode:
        episode.write_ticks(
            0, pd.DataFrame({"t": np.arange(24) / 8, "x": range(24), "y": 0, "z": 0, "yaw": 0, "pitch": 0})
        )
        with VideoWriter(episode.video_path(0), game.fps) as video:
            video.write(frames)
    assert faults(tmp_path / "match") == []


def test_a_log_without_poses_is_not_blamed_for_them(episode):
    game, path = episode.parent / "game.yaml", episode / "player=00" / "ticks.parquet"
    game.write_text(game.read_text().replace("axes: []", "axes: [delta_yaw]"))
    log = pd.read_parquet(path)
    log["delta_yaw"] = 90.0 * (log.turn_left - log.turn_right)
    log.drop(columns=["x", "y", "z", "yaw", "pitch"]).to_parquet(path)
    assert faults(episode) == []
