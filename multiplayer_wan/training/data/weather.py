"""Weather that is painted over footage, with captions for it: what a pixel model can learn to take text from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.settings import read_yaml


class Weather(NamedTuple):
    """A picture becomes `gain * picture + glow`, in RGB. Specks then fall on it, anew in every frame and view."""

    gain: tuple[float, float, float]
    glow: tuple[int, int, int]
    speck: str = ""  # its pixels, row by row
    speck_colour: tuple[int, int, int] = (0, 0, 0)


CHANGING = 0.75  # the share of clips whose first frame has any weather, so that the caption must change it
SPECK_CELL, SPECK_SHARE = 8, 0.12  # pixels; the share of such cells that hold a speck
WEATHERS = {
    "clear": Weather((1, 1, 1), (0, 0, 0)),
    "night": Weather((0.35, 0.4, 0.55), (0, 0, 25)),
    "fog": Weather((0.45, 0.45, 0.45), (105, 108, 110)),
    "snow": Weather((0.55, 0.6, 0.65), (60, 75, 85), "........ ..#..... .###.... ..#.....", (255, 255, 255)),
    "rain": Weather((0.5, 0.6, 0.6), (5, 15, 25), ".......# .......# ......#. ......#. .....#..", (170, 205, 255)),
    "sunset": Weather((0.85, 0.55, 0.4), (45, 15, 0)),
}
CAPTIONS = {
    name: [caption for phrase in phrases for caption in (phrase, f"make it {phrase}")]
    for name, phrases in read_yaml(Path(__file__).with_name("weather_phrases.yaml")).items()
}


def tinted(pictures: np.ndarray, name: str) -> np.ndarray:
    """uint8 [..., 3]"""
    gain, glow = np.array([WEATHERS[name].gain, WEATHERS[name].glow], np.float32)
    return (pictures * gain + glow + 0.5).clip(max=255).astype(np.uint8)


def with_weather(pictures: np.ndarray, name: str, random: np.random.Generator) -> np.ndarray:
    """uint8 [..., H, W, 3]"""
    weather, (*leading, height, width, _) = WEATHERS[name], pictures.shape
    painted = tinted(pictures, name)
    if rows := weather.speck.split():
        shape = np.pad([[mark == "#" for mark in row] for row in rows], ((0, SPECK_CELL - len(rows)), (0, 0)))
        cells = random.random((*leading, -(-height // SPECK_CELL), -(-width // SPECK_CELL))) < SPECK_SHARE
        painted[np.kron(cells, shape)[..., :height, :width]] = weather.speck_colour
    return painted


class Forecast(NamedTuple):
    """A clip's weather."""

    before: str  # in its first frame
    weather: str
    caption: str
    seed: int

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Forecast":
        before, weather = random.choice(list(WEATHERS), 2).tolist()
        before = before if random.random() < CHANGING else weather
        return cls(before, weather, str(random.choice(CAPTIONS[weather])), int(random.integers(2**62)))

    def painted(self, pixels: Tensor) -> Tensor:
        """uint8 [P, F, 3, H, W]"""
        pictures, random = pixels.movedim(2, -1).numpy(), np.random.default_rng(self.seed)
        parts = with_weather(pictures[:, :1], self.before, random), with_weather(pictures[:, 1:], self.weather, random)
        return torch.from_numpy(np.concatenate(parts, 1)).movedim(-1, 2)
