"""A run is known by what it was trained on, not by where that lies."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from bundles import FOOTAGE
from tiny import pixel_model

from multiplayer_wan.checkpoint.folder import read_level
from multiplayer_wan.checkpoint.hub import locate
from multiplayer_wan.errors import InputError
from multiplayer_wan.training.basis import split_episodes
from multiplayer_wan.training.objectives.simulator import SimulatorRecipe, train_simulator
from multiplayer_wan.training.results.dropped import dropped_parts, inherited_files
from multiplayer_wan.training.setup import Setup
from multiplayer_wan.training.video_run import train
from test_training.test_clips import encoded
from test_training.test_training import quick, shipped

BY_RELEASE = pytest.mark.parametrize("is_older", [False, True], ids=["today", "earlier-release"])


def describe_game(data, **changes):
    (data / "game.yaml").write_text(yaml.safe_dump(yaml.safe_load((data / "game.yaml").read_text()) | changes))


def change_logs(folder, change):
    for log in folder.rglob("ticks.parquet"):
        change(pd.read_parquet(log)).to_parquet(log)


def pairs_in(folder):
    return shutil.copytree(FOOTAGE, folder / "data", ignore=shutil.ignore_patterns("player=0[2-9]"))


def in_project(project, *changes):
    folders = (f"data={project / 'data'}", f"start={project / 'start'}")
    return shipped("arena-lora", project / "run", *folders, "steps=2", "curriculum=[{frames: 2}]", *changes)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    pairs_in(folder := tmp_path_factory.mktemp("project"))
    pixel_model().save_pretrained(folder / "start")
    train(in_project(folder, "stop_after=1"))
    return folder


@pytest.fixture
def project(begun, tmp_path, is_older):
    moved = shutil.copytree(begun, tmp_path / "moved")
    if is_older:
        (moved / "run/basis.json").unlink()
    return moved


@BY_RELEASE
def test_a_moved_run_continues_on_more_footage_with_its_split(project):
    for name, source in {"zz-copy-of-trained": "four-0", "a-copy-of-held-out": "ten-0", "zz-new": "four-1"}.items():
        shutil.copytree(project / "data" / source, project / "data" / name)
    change_logs(project / "data/zz-new", lambda log: log.assign(x=log.x + 1))
    assert len(train(in_project(project)).losses) == 1
    assert Setup.check(in_project(project)).held_out == ("a-copy-of-held-out", "ten-0")


@BY_RELEASE
def test_a_run_does_not_continue_on_another_game_or_from_other_weights(project, is_older):
    game = (project / "data/game.yaml").read_text()
    buttons = yaml.safe_load(game)["buttons"]
    # An earlier release did not record its footage's own buttons. Such a run goes on, and matches them by name.
    others = [] if is_older else [("buttons", buttons[::-1]), ("buttons", buttons[1:])]
    for key, value in [*others, ("fps", 35), ("metres_per_unit", 1)]:
        describe_game(project / "data", **{key: value})
        with pytest.raises(InputError, match=f"has {key} .* was trained with"):
            train(in_project(project))
        (project / "data/game.yaml").write_text(game)
    other = pixel_model()
    other.transformer.patch_embedding.weight.data += 1
    shutil.rmtree(project / "start")
    other.save_pretrained(project / "start")
    with pytest.raises(InputError, match="began from other weights"):
        train(in_project(project))


def test_a_simulators_run_keeps_its_split_and_its_game(tmp_path):
    data = pairs_in(tmp_path)
    recipe = SimulatorRecipe.load("simulator", [f"data={data}", f"out={tmp_path / 'run'}", "steps=1", "batch=2"])
    train_simulator(recipe)
    change_logs(shutil.copytree(data / "four-0", data / "zz-new"), lambda log: log.assign(x=log.x + 1))
    assert [episode.folder.name for episode in split_episodes(recipe)[1]] == ["ten-0"]
    for key, value in {"axes": ["delta_pitch", "delta_yaw"], "fps": 35}.items():
        describe_game(data, **{key: value})
        with pytest.raises(InputError, match=f"has {key} .* was trained with"):
            train_simulator(recipe.replace(steps=2))
        shutil.copyfile(FOOTAGE / "game.yaml", data / "game.yaml")


def test_footage_of_the_dead_is_refused_even_if_the_held_out_live(tmp_path):
    data = pairs_in(tmp_path)
    for name in ("four-0", "four-1"):
        change_logs(data / name, lambda log: log.assign(alive=False))
    encoded(quick(tmp_path / "other", f"data={data}", "held_out=[four-0]"))
    for source in (data, tmp_path / "other/clips"):
        with pytest.raises(InputError, match="nobody is alive"):
            train(quick(tmp_path / "run", f"data={source}"))


def test_a_fine_tune_inherits_a_level_only_if_it_is_played_on_and_in_the_footages_units(tmp_path):
    data, mesh = pairs_in(tmp_path), read_level(locate("arena-small", []))

    def fine_tune():
        return Setup.check(shipped("arena-lora", tmp_path / "run", f"data={data}"))

    assert "simulator.json" in inherited_files(fine_tune())
    lengths = ["x", "y", "z", "eye_height"]
    change_logs(data, lambda log: log.assign(**{name: 0.03 * log[name] for name in lengths if name in log}))
    describe_game(data, metres_per_unit=1, body={"radius": 0.48, "height": 1.68})
    np.testing.assert_allclose((in_metres := fine_tune()).level.triangles, 0.03 * mesh.triangles, atol=1e-5)
    assert "(in other units)" in dropped_parts(in_metres)

    shutil.rmtree(data)
    change_logs(pairs_in(tmp_path), lambda log: log.assign(x=log.x + 3000))
    assert (elsewhere := fine_tune()).level is None
    assert inherited_files(elsewhere) == ["judges.json", "judges.safetensors", "sound.json", "sound.safetensors"]
    assert "(of another level)" in dropped_parts(elsewhere)

    type(mesh)(mesh.triangles + 100).save(data / "level.ply")
    describe_game(data, level="level.ply")
    assert not fine_tune().keeps_world
