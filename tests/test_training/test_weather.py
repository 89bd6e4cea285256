"""Painted weather, and the small model that learned to take text from it."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import yaml

from multiplayer_wan import WorldModel
from multiplayer_wan.training.data.clips import with_text_noise
from multiplayer_wan.training.data.weather import CAPTIONS, WEATHERS, Forecast, with_weather
from multiplayer_wan.training.objectives import weather_words
from multiplayer_wan.training.recipe import Recipe

PROMPTS = yaml.safe_load((Path(__file__).parents[2] / "examples/weather/prompts.yaml").read_text())


def test_the_measured_prompts_share_no_word_with_the_training_captions():
    def words(by_weather):
        return {word for texts in by_weather.values() for text in texts for word in re.findall("[a-z]+", text.lower())}

    assert (words(PROMPTS["test"]) | words(PROMPTS["fresh"])) & words(CAPTIONS) <= {"a", "an", "and", "in", "the"}


def test_a_clips_weather_changes_after_its_first_frame():
    pixels = torch.randint(256, (2, 3, 3, 16, 16), dtype=torch.uint8, generator=torch.manual_seed(0))
    painted = Forecast("clear", "night", "", 0).painted(pixels)
    assert painted[:, 0].equal(pixels[:, 0])
    assert painted[:, 1:].float().mean() < 0.6 * pixels.float().mean()


def test_text_noise_leaves_padding_alone_and_is_alike_for_a_clips_players():
    text = torch.tensor([1.0, 0])[:, None].expand(5, 3, 2, 64)
    noisy = with_text_noise(text, 2, np.random.default_rng(0))
    assert not noisy[:, :, 1].any()
    assert noisy[:, 0].equal(noisy[:, 2])
    assert 0 < noisy[:, 0, 0].std(1).min() < noisy[:, 0, 0].std(1).max() / 2 < 1.3


def test_the_text_embedding_learns_one_token_for_each_weather_and_is_then_frozen(monkeypatch):
    random = torch.manual_seed(0)
    meanings = {name: torch.randn(1, 32, generator=random) for name in CAPTIONS}
    rows = {text: meanings[name] + torch.randn(1, 32, generator=random) for name in CAPTIONS for text in CAPTIONS[name]}
    monkeypatch.setattr(weather_words, "read_caption", lambda _, text: rows.get(text, torch.ones(1, 32)))
    embedding = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 16))
    recipe = Recipe.load("harvest-weather", ["data=a", "out=b", "weather_word_steps=400", "text_noise=0.5"])
    weather_words.fit_text_embedding(embedding, SimpleNamespace(recipe=recipe, config=SimpleNamespace(dim=16)))
    tokens = [embedding(torch.cat([rows[text] for text in texts])) for texts in CAPTIONS.values()]
    middles = torch.stack([part.mean(0) for part in tokens])
    assert max(part.std(0).norm() for part in tokens) < torch.pdist(middles).min() / 2
    assert not middles.requires_grad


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
