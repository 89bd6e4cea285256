"""Finds opponents in a picture, and compares what it finds with the truth. N is frames; boxes are [N, K, 4]."""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from multiplayer_wan.footage.truth import heights

CELL = 4  # pixels a side
TALL = 1 / 9 - 1e-4  # of the picture: opponents from this height on must be found. The margin is for rounding
SLACK = 0.75  # cells that a sighting may lie outside its box, since a thin box can fall between cell centres


def convolution(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Detector(nn.Module):
    """Fully convolutional, so it trains on crops, and cannot know an opponent by its place in the picture."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(convolution(3, 32, 2, 4), convolution(32, 64, 2, 4), convolution(64, 64))
        self.coarse = nn.Sequential(convolution(64, 96, 2, 4), convolution(96, 96), convolution(96, 64))
        self.join = convolution(64, 32)
        self.head = nn.Conv2d(32, 1, 1)
        nn.init.constant_(self.head.bias, -4)  # type: ignore[arg-type]  # nearly every cell is empty

    def forward(self, pictures: Tensor) -> Tensor:
        """[N, 3, H, W] in 0 to 1 -> logits [N, H / CELL, W / CELL] that a cell is the middle of an opponent."""
        fine = self.fine(pictures)
        return self.head(self.join(fine + F.interpolate(self.coarse(fine), scale_factor=2)))[:, 0].float()


def peaks(logits: Tensor) -> Tensor:
    """The confidence, 0 to 1, of each cell that beats its neighbours; 0 elsewhere."""
    return logits.sigmoid() * (logits == F.max_pool2d(logits, 3, 1, 1))


class Sightings(NamedTuple):
    """Confidences, to be compared with a threshold."""

    opponents: np.ndarray  # [N, K], the best peak in each box; NaN where there is no tall opponent
    elsewhere: np.ndarray  # [N], the best peak that is in no box of any height


def match(confidence: np.ndarray, boxes: np.ndarray) -> Sightings:
    """`confidence` [N, rows, columns] is from `peaks`."""
    inside = cells_inside(boxes, confidence.shape[1:])
    best = (confidence[:, None] * inside).max((2, 3))
    return Sightings(np.where(heights(boxes) >= TALL, best, np.nan), (confidence * ~inside.any(1)).max((1, 2)))


def cells_inside(boxes: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """bool [N, K, rows, columns]."""
    rows, columns = grid
    left, top, right, bottom = np.moveaxis(boxes, -1, 0)[..., None, None]
    y, x = np.ogrid[0.5:rows, 0.5:columns]
    across = (x >= left * columns - SLACK) & (x <= right * columns + SLACK)
    return across & ((y >= top * rows - SLACK) & (y <= bottom * rows + SLACK))
