"""Painted weather, and the small model that learned to take text from it."""

import re
from pathlib import Path

import numpy as np
import torch
import yaml

from multiplayer_wan import WorldModel
from multiplayer_wan.training.data.weather import CAPTIONS, WEATHERS, Forecast, with_weather

PROMPTS = yaml.safe_load((Path(__file__).parents[2] / "examples/weather/prompts.yaml").read_text())


def test_the_measured_prompts_share_no_word_with_the_training_captions():
    def words(by_weather):
        return {word for texts in by_weather.values() for text in texts for word in re.findall("[a-z]+", text.lower())}

    assert words(PROMPTS["test"]) & words(CAPTIONS) <= {"a", "an", "and", "in", "the"}


def test_a_clips_weather_changes_after_its_first_frame():
    pixels = torch.randint(256, (2, 3, 3, 16, 16), dtype=torch.uint8, generator=torch.manual_seed(0))
    painted = Forecast("clear", "night", "", 0).painted(pixels)
    assert painted[:, 0].equal(pixels[:, 0])
    assert painted[:, 1:].float().mean() < 0.6 * pixels.float().mean()


def test_a_new_prompt_changes_the_weather_of_every_view_within_a_second():
    world = WorldModel.from_pretrained("harvest-weather-2").world(2, steps=2, guidance=1)
    world.prompt("sunshine")
    clear = [world.step().frames for _ in range(3)][-1]
    for text, weather in (("a moonlit hour", "night"), ("sundown", "sunset")):
        world.prompt(text)
        frames = [world.step().frames for _ in range(8)][-1].astype(int)
        apart = [
            abs(frames - with_weather(clear, name, np.random.default_rng(0))).mean((1, 2, 3, 4)) for name in WEATHERS
        ]
        assert [list(WEATHERS)[nearest] for nearest in np.argmin(apart, 0)] == [weather] * 2
