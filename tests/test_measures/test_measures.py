"""Each measure against values that are known without it."""

import numpy as np
import pytest
import torch
from footage_tools import FOOTAGE

from multiplayer_wan.errors import MpwanError
from multiplayer_wan.evaluation.frechet import Dino, frechet_distance
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.truth import fit_boxes, settled
from multiplayer_wan.footage.video.fit import fit_frames
from multiplayer_wan.measures import picture
from multiplayer_wan.measures.judges.detector import match
from multiplayer_wan.measures.judges.probe import agreement

NOBODY = [np.nan] * 4


@pytest.fixture(scope="module")
def frames():
    return Episode.open(FOOTAGE / "four-1").read_frames(0, 64)[:, ::8].reshape(-1, 72, 128, 3)


def blurred(frames):
    return fit_frames(fit_frames(frames, (18, 32)), (72, 128))


def test_psnr_does_not_wrap_around():
    dark, light = np.full((2, 1, 4, 4, 3), [[[[[10]]]], [[[[210]]]]], np.uint8)
    assert picture.squared_error(dark, light) == [200**2]
    assert picture.psnr(2.55**2) == pytest.approx(40)


def test_detail_is_the_mean_step_between_neighbours(frames):
    stripes = np.zeros((1, 4, 6, 3), np.uint8)
    stripes[:, :, ::2] = 200
    assert picture.detail(stripes) == [100]
    assert (picture.detail(blurred(frames)) < 0.5 * picture.detail(frames)).all()


def test_ssim_follows_its_formula_in_one_window(frames):
    ours, theirs = frames[:2, None, 30:41, 50:61]
    x, y = ours[0] @ picture.LUMA, theirs[0] @ picture.LUMA
    weights = np.exp(-(np.mgrid[-5:6, -5:6] ** 2).sum(0) / (2 * 1.5**2))
    mean_x, mean_y = np.average(x, weights=weights), np.average(y, weights=weights)
    (var_x, covariance), (_, var_y) = np.cov(x.ravel(), y.ravel(), aweights=weights.ravel(), ddof=0)
    light = (2 * mean_x * mean_y + 2.55**2) / (mean_x**2 + mean_y**2 + 2.55**2)
    assert picture.ssim(ours, theirs) == pytest.approx(
        light * (2 * covariance + 7.65**2) / (var_x + var_y + 7.65**2), abs=1e-4
    )


@pytest.mark.parametrize("count", [5, 200])
def test_frechet_distance_of_a_scaled_and_shifted_set(count):
    features = np.random.default_rng(0).normal(size=(count, 16))
    features -= features.mean(0)
    assert frechet_distance(features, features[::-1]) == pytest.approx(0, abs=1e-9)
    assert frechet_distance(features, 3 * features + 2) == pytest.approx(16 * 4 + 4 * features.var(0, ddof=1).sum())


def test_dino_tells_real_frames_from_blurred_and_frozen_ones(frames):
    try:
        dino = Dino(torch.device("cpu"))
    except MpwanError as error:
        pytest.skip(str(error))
    reference, others = dino(frames[::2]), frames[1::2]
    floor = frechet_distance(dino(others), reference)
    assert frechet_distance(dino(blurred(others)), reference) > 2 * floor
    assert frechet_distance(dino(others[[0] * 16]), reference) > 1.5 * floor


def test_agreement_is_kappa_for_buttons_and_minds_an_axis_scale():
    turns = np.tile([-2.0, 2.0], 5)
    logged = np.column_stack([[1] * 4 + [0] * 6, turns, turns, np.ones(10)])
    read = np.column_stack([[1, 1, 1, 0, 1, 1, 0, 0, 0, 0], turns / 2, np.zeros(10), np.ones(10)])
    np.testing.assert_allclose(agreement(read, logged), [(0.7 - 0.5) / (1 - 0.5), 0.8, 0, np.nan])


def test_a_small_opponent_need_not_be_found_and_is_no_false_one():
    confidence = np.zeros((3, 18, 32))
    confidence[:, 9, 16] = 0.9
    tall, small, aside = [0.48, 0.4, 0.54, 0.7], [0.5, 0.5, 0.52, 0.55], [0.1, 0.4, 0.2, 0.7]
    sightings = match(confidence, np.array([[tall, NOBODY], [small, NOBODY], [NOBODY, aside]]))
    np.testing.assert_allclose(sightings.opponents, [[0.9, np.nan], [np.nan, np.nan], [np.nan, 0]])
    np.testing.assert_allclose(sightings.elsewhere, [0, 0, 0.9])


def test_boxes_follow_a_cropped_picture():
    boxes = np.array([[0.5, 0.25, 0.625, 0.5], [0.0, 0.25, 0.2, 0.5]])
    np.testing.assert_allclose(fit_boxes(boxes, (100, 200), (50, 50)), [[0.5, 0.25, 0.75, 0.5], NOBODY])


def test_the_second_after_a_spawn_is_left_out():
    alive = np.array([[1, 1, 0, 1, 1, 1, 1, 1]], bool)
    assert settled(alive, fps=3).astype(int).tolist() == [[1, 1, 0, 0, 0, 0, 1, 1]]
