import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from footage_tools import FOOTAGE, FRAMES, assert_same_frames, copy_players, edit_log, resave_video
from numpy.testing import assert_array_equal

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.episode_writer import write_episode


def test_the_example_reads_as_it_is_stored():
    assert [folder.name for folder in find_episodes(FOOTAGE)] == ["four-0", "four-1", "ten-0"]
    episode = pickle.loads(pickle.dumps(Episode.open(FOOTAGE / "four-0")))
    log = pd.read_parquet(FOOTAGE / "four-0/player=02/ticks.parquet")
    assert (episode.players, len(episode), episode.video_frames) == (4, FRAMES, (FRAMES,) * 4)
    assert episode.colours[2] == log["colour"][0]
    assert_array_equal(episode.actions.buttons[2], log[list(episode.game.buttons)])
    assert_array_equal(episode.actions.axes[2], log[list(episode.game.axes)])
    assert_array_equal(episode.states.position[2], log[["x", "y", "z"]])
    assert_array_equal(episode.states.yaw[2], log["yaw"])
    assert_array_equal(episode.states.alive[2], log["alive"])
    assert_array_equal(episode.read_frames(5, 9, players=[3, 1]), episode.read_frames(5, 9)[[3, 1]])


def test_scene():
    episode = Episode.open(FOOTAGE / "four-0")
    scene = episode.scene(start=71, given=2, size=(64, 64))
    assert scene.frames.shape == (4, 2, 64, 64, 3)
    assert (len(scene.actions), len(scene.states), len(scene.lead_in)) == (2, 2, 70)
    assert_array_equal(scene.lead_in.yaw[:, -1], episode.states.yaw[:, 70])
    assert scene.game.camera.horizontal_fov < 80
    with pytest.raises(InputError, match="cannot take 3 frames from frame 71"):
        episode.scene(start=71, given=3)


def test_a_starting_scene_needs_one_frame_of_video(tmp_path):
    folder = copy_players(tmp_path)
    resave_video(folder, "video.mp4", "-frames:v", "1")
    (tmp_path / "game.yaml").rename(folder / "game.yaml")
    episode = Episode.open(folder)
    assert (len(episode.scene().actions), episode.video_frames) == (FRAMES, (1,))
    assert_array_equal(episode.read_frames(40, 41), episode.scene().frames)


def test_a_log_that_starts_late_and_ends_early_is_masked(tmp_path):
    folder, clean = copy_players(tmp_path, 2), Episode.open(FOOTAGE / "four-0")
    edit_log(folder, lambda log: log[10:50])
    states, actions = Episode.open(folder).states, Episode.open(folder).actions
    inside = np.isin(np.arange(FRAMES), range(10, 50))
    assert_array_equal(states.present[0], inside)
    assert_array_equal(states.logged[0], inside)
    assert_array_equal(states.alive[0], clean.states.alive[0] & inside)
    assert_array_equal(actions.buttons[0], clean.actions.buttons[0] * inside[:, None])
    assert_array_equal(actions.axes[0], clean.actions.axes[0] * inside[:, None])
    assert_array_equal(states.position[0], clean.states.position[0, np.arange(FRAMES).clip(10, 49)])


def test_poses_are_optional_but_for_everyone_alike(tmp_path):
    folder = copy_players(tmp_path, 2)
    edit_log(folder, lambda log: log.loc[:, :"delta_pitch"], player=1)
    with pytest.raises(InputError, match=r"player=01.*which other players' logs have"):
        len(Episode.open(folder))
    edit_log(folder, lambda log: log.loc[:, :"delta_pitch"], player=0)
    episode = Episode.open(folder)
    assert not episode.states.has_poses
    assert episode.states.alive.all()
    assert episode.colours is None


def test_a_video_at_another_rate_is_read_by_time(tmp_path):
    folder = copy_players(tmp_path)
    clean = Episode.open(folder).read_frames(0, FRAMES)[0]
    resave_video(folder, "video.mkv", "-vf", "fps=60", "-qp", "0", "-preset", "ultrafast")
    assert Episode.open(folder).video_frames == (FRAMES,)
    assert_same_frames(Episode.open(folder).read_frames(0, FRAMES)[0], clean, levels=0.01)


def test_logs_need_no_video_library():
    script = (
        "import sys; from multiplayer_wan.footage.episode import Episode; Episode.open(sys.argv[1]).states\n"
        "print({'decord', 'imageio_ffmpeg', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, FOOTAGE / "four-0"], text=True).strip() == "set()"


def _read_in_worker(episode):
    return episode.read_frames(20, 24), len(Episode.open(episode.folder))


def test_a_forked_worker_reads_after_its_parent_has():
    episode = Episode.open(FOOTAGE / "four-0")
    expected = episode.read_frames(20, 24)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for frames, length in pool.map_async(_read_in_worker, [episode] * 4).get(timeout=120):
            assert_array_equal(frames, expected)
            assert length == len(episode)


def test_the_writer_neither_replaces_nor_mixes_nor_leaves_half(tmp_path):
    game = Episode.open(copy_players(tmp_path)).game
    for name, its_game, message in [
        ("match", game, "exists already"),
        ("../outside", game, "cannot be the name"),
        ("new", game.replace(fps=30), "another 'fps'"),
        ("new", game, "no video file"),
    ]:
        with pytest.raises(InputError, match=message), write_episode(tmp_path, name, its_game) as writer:
            writer.write_ticks(0, pd.DataFrame({"t": [0.0]}))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["game.yaml", "match"]
