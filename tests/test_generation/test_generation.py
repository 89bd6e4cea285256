"""Sessions, and the way from a scene to video."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from bundles import FOOTAGE, INPUTS
from tiny import PIXELS, pixel_model, views_of
from vectors import arrays

from multiplayer_wan import Actions, WorldModel, read_scenes
from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.generation import options as sampling
from multiplayer_wan.generation.sampler import Sampler
from multiplayer_wan.model.config import PUBLISHED
from multiplayer_wan.model.controls import Controls


def scene_of(episode="four-1", **options):
    return read_scenes(FOOTAGE / episode, PIXELS.size, **{"frames": 8} | options)[episode]


def test_a_session_gives_the_model_the_published_inputs(multics, monkeypatch):
    given, begin = [], Sampler.begin
    monkeypatch.setattr(Sampler, "begin", lambda self, controls: given.append(controls) or begin(self, controls))
    model = WorldModel.from_pretrained(multics, height=32, width=32)
    assert views_of(model, read_scenes(INPUTS / "4players/inputs.csv")["4_01"], steps=1, guidance=1).shape[:2] == (
        4,
        165,
    )
    case = arrays(INPUTS / "4players/4_01/expected.safetensors")
    expected = Controls.of_clip(
        PUBLISHED,
        buttons=case["model.keyboard"],
        axes=case["model.mouse"],
        camera=case["model.camera_pose"],
        membership=case["model.membership"],
        codes=np.arange(4),
    )
    for name, value in vars(Controls.join(given, axis=1)).items():
        if isinstance(value, np.ndarray) and name != "viewers":
            np.testing.assert_allclose(value, getattr(expected, name), atol=1e-6 * (name == "camera"), rtol=0)


def test_guidance_needs_a_caption(multics):
    model = WorldModel.from_pretrained(multics, height=32, width=32)
    scene = read_scenes(INPUTS / "4players/inputs.csv", frames=5)["4_01"]
    for captions, matters in ((scene.captions, True), (("",) * 4, False)):
        one, other = (views_of(model, replace(scene, captions=captions), steps=1, guidance=scale) for scale in (1, 5))
        assert (one != other).any() == matters


def test_the_seed_decides_and_given_frames_are_kept():
    model, scene = pixel_model(), scene_of(given=3)
    first, again, other = (views_of(model, scene, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert np.array_equal(first[:, :3], scene.frames)
    assert (first != other).any((0, 2, 3, 4)).tolist() == [False] * 3 + [True] * 5


@pytest.mark.parametrize("players", [1, 2, 13, 32])
def test_any_number_of_players_runs_on_the_same_weights(players):
    scene, order = scene_of("ten-0", frames=4), np.arange(players) % 10
    timelines = {name: getattr(scene, name).of_players(order) for name in ("actions", "states", "lead_in")}
    scene = replace(scene, **timelines, frames=scene.frames[order], captions=("",) * players, colours=None)
    assert views_of(pixel_model(), scene).shape == (players, 4, *PIXELS.size, 3)


def test_players_die_leave_and_join_without_reaching_the_others():
    model, scene = pixel_model(), scene_of()
    here = np.array([[1] * 8, [1] * 4 + [0] * 4, [0] * 5 + [1] * 3, [1] * 8], bool)
    states = replace(scene.states, present=here, alive=here & (np.arange(8) != [[9], [9], [9], [6]]))
    views = views_of(model, replace(scene, states=states))
    assert np.array_equal(views[1, 7], views[1, 3] // 2)
    assert np.array_equal(views[3, 6], views[3, 5] // 2)
    assert (views[2, 5] != views[2, 4]).any()
    buttons = scene.actions.buttons.copy()
    buttons[1, 3:] = 1 - buttons[1, 3:]
    assert np.array_equal(
        views_of(model, replace(scene, states=states, actions=Actions(buttons, scene.actions.axes))), views
    )


def test_a_session_runs_past_wans_table_of_positions():
    scene = scene_of(players=1)
    session = pixel_model(layers=1, steps=1).session(scene)
    for _ in range(1030):
        views = session.step(scene.actions[: int(session.frames.start > 0)], scene.states[:1])
    assert session.frames == slice(1030, 1031)
    assert views.frames.std() > 1


def test_a_faulty_step_is_refused_and_changes_nothing():
    model, scene = pixel_model(), scene_of()
    session = model.session(scene)
    session.step(scene.actions[:0], scene.states[:1])
    actions, states = scene.actions[:1], scene.states[1:2]
    for faulty, message in [
        ((scene.actions[:2], states), "rows 0:1"),
        ((actions, states.of_players([0])), "states of 4 players"),
        ((Actions(actions.buttons[..., :2], actions.axes), states), "shapes"),
        ((Actions(actions.buttons, actions.axes * np.nan), states), "axes holds NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            session.step(*faulty)
    assert np.array_equal(session.step(actions, states).frames[:, 0], views_of(model, scene)[:, 1])


def test_non_finite_latents_stop_the_run_and_leave_no_video(tmp_path):
    model = pixel_model()
    model.transformer.head.head.bias[0] = torch.inf
    with pytest.raises(MpwanError, match="denoising step 1 of 2 in chunk 1"):
        model.generate(scene_of(), tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_buttons_are_matched_by_name():
    model, scene = pixel_model(), scene_of()
    reordered = replace(
        scene,
        game=scene.game.replace(buttons=scene.game.buttons[::-1]),
        actions=Actions(scene.actions.buttons[..., ::-1], scene.actions.axes),
    )
    assert np.array_equal(views_of(model, reordered), views_of(model, scene))
    with pytest.raises(InputError, match="no button 'fly'"):
        views_of(model, replace(scene, game=scene.game.replace(buttons=("fly", *scene.game.buttons[1:]))))


def test_only_long_runs_are_compiled(monkeypatch):
    monkeypatch.setattr(sampling, "can_compile", lambda _: True)
    choices = [sampling.repays_compiling(pixel_model(), 12, frames) for frames in (165, 10**7, None)]
    assert choices == [False, True, False]
