"""Measures of one picture against another, frame by frame. Frames are uint8 [N, H, W, 3]."""

import math

import numpy as np
import torch
from torch import Tensor

LUMA = (0.299, 0.587, 0.114)
SSIM_SIDE, SSIM_SIGMA = 11, 1.5


def squared_error(frames: np.ndarray, real: np.ndarray) -> np.ndarray:
    return np.square(frames.astype(np.float32) - real).mean((1, 2, 3))


def psnr(mean_squared_error: float) -> float:
    return 10 * math.log10(255**2 / mean_squared_error) if mean_squared_error else math.inf


def detail(frames: np.ndarray) -> np.ndarray:
    """The mean absolute difference of neighbouring pixels, down and across."""
    signed = frames.astype(np.int16)
    return np.mean([abs(np.diff(signed, axis=axis)).mean((1, 2, 3)) for axis in (1, 2)], 0)


def ssim(frames: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Structural similarity of the luma, in Gaussian windows that lie wholly inside the picture."""
    x, y = (torch.from_numpy(pictures.astype(np.float32)) @ torch.tensor(LUMA) / 255 for pictures in (frames, real))
    down, across = _windows(x.shape[1]), _windows(x.shape[2])
    mean_x, mean_y, squares, product = (down @ maps @ across.T for maps in (x, y, x * x + y * y, x * y))
    mean_squares, mean_product = mean_x**2 + mean_y**2, mean_x * mean_y
    light = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
    return (light * structure).mean((1, 2)).numpy()


def _windows(length: int) -> Tensor:
    """[places, length]: each row holds the window's weights at one place."""
    side = min(SSIM_SIDE, length)
    offset = torch.arange(length) - torch.arange(length - side + 1)[:, None] - (side - 1) / 2
    weights = torch.exp(-(offset**2) / (2 * SSIM_SIGMA**2)) * (offset.abs() < side / 2)
    return weights / weights.sum(1, keepdim=True)
