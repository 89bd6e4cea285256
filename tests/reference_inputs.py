"""Checks actions, cameras, groups and first frames against one folder of the published system's outputs."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from vectors import arrays

from multiplayer_wan.footage.multics import read_cases
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.world.cameras import camera_features, camera_to_world
from multiplayer_wan.world.groups import GroupTracker
from multiplayer_wan.world.partition import Budget, choose_groups

PERIOD = 48
LATENT_STRIDE = 4


def check_inputs_folder(folder: Path) -> None:
    """Assert every case in a folder such as `inputs/4players/`."""
    cases, partitions = folder / "inputs.csv", folder / "partitions.safetensors"
    assert cases.exists() or partitions.exists(), f"{folder} holds no cases"
    if cases.exists():
        for name, scene in read_cases(cases).items():
            check_case(scene, folder / name / "expected.safetensors")
    if partitions.exists():
        _check_partitions(partitions)


def check_case(scene: Scene, path: Path) -> None:
    expected = arrays(path)
    mouse = scene.actions.axes * np.float32(1 / 15)
    cameras = camera_to_world(scene.states[::LATENT_STRIDE], scene.game.metres_per_unit)
    tracker = GroupTracker(scene.game, PERIOD, scene.lead_in)
    periods, relevance = [], []
    for start in range(0, len(scene.states), PERIOD):
        periods.append(tracker.advance(scene.states[start : start + PERIOD]))
        relevance.append(tracker.relevance)
    membership = np.concatenate(periods)[::LATENT_STRIDE]

    close = {
        "clip.camera_to_world": cameras,
        "model.camera_pose": camera_features(cameras, origin=cameras[0, 0]),
        "relevance.final": np.stack(relevance),
    }
    exact = {
        "clip.keyboard": scene.actions.buttons,
        "clip.mouse": mouse,
        "clip.interpolated": ~scene.states.logged,
        "model.keyboard": scene.actions.buttons[:, :-1],
        "model.mouse": mouse[:, :-1],
        "model.membership": membership,
        "model.global_only": ~membership.any(1),
        "model.active_group": membership.any(2),
        "image.every_16th_pixel": scene.frames[:, 0, ::16, ::16],
    }
    for key, ours in close.items():
        assert_allclose(ours, expected[key], rtol=0, atol=1e-6, err_msg=f"{path}: {key}", strict=True)
    for key, ours in exact.items():
        assert_array_equal(ours, expected[key], err_msg=f"{path}: {key}", strict=True)


def _check_partitions(path: Path) -> None:
    expected = arrays(path)
    for index, (relevance, rows) in enumerate(zip(expected["relevance"], expected["groups"], strict=True)):
        budget = Budget.for_players(len(relevance))
        assert budget.slots == len(rows)
        published = [tuple(np.flatnonzero(row).tolist()) for row in rows if row.any()]
        assert choose_groups(relevance, budget) == published, f"{path}: case {index}"
