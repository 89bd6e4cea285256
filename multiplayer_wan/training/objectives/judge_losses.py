"""What the detector and the probe minimise, and the changes to real pictures that keep them from being fussy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from multiplayer_wan.footage.truth import heights
from multiplayer_wan.measures.judges import Judges
from multiplayer_wan.measures.judges.detector import CELL, TALL, cells_inside
from multiplayer_wan.measures.judges.probe import local_mean

NOISE = 0.015  # the largest, where white is 1


def detector_loss(judges: Judges, crops: np.ndarray, boxes: np.ndarray, random: np.random.Generator) -> Tensor:
    """The best cell near an opponent's middle must fire, and no cell outside a box may."""
    assert judges.detector
    mirrored = random.random() < 0.5
    pictures = _spoiled(_recoloured(judges.pictures(crops), random), random)
    with judges.autocast():
        logits = judges.detector(pictures.flip(3) if mirrored else pictures)
    logits = logits.flip(2) if mirrored else logits

    centres = np.tile(boxes[..., :2] + boxes[..., 2:], 2) / 2
    # A little below TALL too, or those at the limit would be the hardest. Smaller ones count neither way.
    tall = heights(boxes) * crops.shape[1] >= 0.75 * TALL * judges.config.height
    wanted = tall & ((centres > 0) & (centres < 1)).all(-1)
    middle = cells_inside(centres + (boxes - centres) / 4, logits.shape[1:])[wanted]
    empty = ~cells_inside(boxes, logits.shape[1:]).any(1)
    best = logits[np.nonzero(wanted)[0]].masked_fill(~torch.from_numpy(middle).to(logits.device), -1e4).amax((1, 2))
    return (_focal(best) + _focal(-logits[empty])) * CELL / len(crops)


def probe_loss(judges: Judges, clips: np.ndarray, actions: np.ndarray, random: np.random.Generator) -> Tensor:
    assert judges.probe
    pictures = torch.cat([_spoiled(judges.halved(clip), random, alike=True)[None] for clip in clips])
    with judges.autocast():
        outputs = judges.probe(judges.probe.describe(pictures))
    buttons, logged = len(judges.config.game.buttons), torch.from_numpy(actions).to(outputs.device)
    axes = logged[..., buttons:] / outputs.new_tensor(judges.config.axis_spreads)
    errors = (
        F.binary_cross_entropy_with_logits(outputs[..., :buttons], logged[..., :buttons], reduction="none"),
        F.smooth_l1_loss(outputs[..., buttons:], axes, reduction="none", beta=0.5),
    )
    return torch.cat(errors, -1).mean()


def _focal(logits: Tensor) -> Tensor:
    """For logits that should be high. The many that already are count for little."""
    return (torch.sigmoid(-logits) * F.softplus(-logits)).sum()


def _recoloured(pictures: Tensor, random: np.random.Generator) -> Tensor:
    """Half get another hue and strength of colour: larger matches have suits that the footage lacks."""
    count = len(pictures)
    angle, strength = random.uniform(0, 2 * np.pi, (count, 1, 1)), random.uniform(0.2, 1.3, (count, 1, 1))
    grey, about_grey = np.full((3, 3), 1 / 3), np.cross(np.eye(3), np.ones(3)) / np.sqrt(3)
    mixes = grey + strength * (np.cos(angle) * (np.eye(3) - grey) + np.sin(angle) * about_grey)
    mixes[random.random(count) < 0.5] = np.eye(3)
    return (pictures.permute(0, 2, 3, 1) @ pictures.new_tensor(mixes)[:, None]).permute(0, 3, 1, 2)


def _spoiled(pictures: Tensor, random: np.random.Generator, alike: bool = False) -> Tensor:
    """[N, 3, H, W] with random blur, brightness and noise: for each picture, or `alike` for all."""
    blur, light, noise = pictures.new_tensor(random.random((3, 1 if alike else len(pictures), 1, 1, 1)))
    softened = torch.lerp(pictures, local_mean(pictures, 3), blur.square())
    grain = torch.from_numpy(random.random(pictures.permute(0, 2, 3, 1).shape, np.float32)).to(pictures.device)
    return softened * (0.8 + 0.4 * light) + (grain.permute(0, 3, 1, 2) - 0.5) * (12**0.5 * NOISE * noise.square())
