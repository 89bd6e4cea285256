"""Measures a weather model in one rollout of Harvest, under a new prompt every second.

python examples/weather/measure.py harvest-weather-2 EPISODE --seconds 30 --fast
"""

import argparse
import json
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
import yaml

from multiplayer_wan import WorldModel
from multiplayer_wan.evaluation.frechet import Dino, frechet_distance
from multiplayer_wan.evaluation.rollouts import Rollout, Stretch
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.generation.options import Sampling
from multiplayer_wan.measures.consistency import Consistency, Referee
from multiplayer_wan.training.data.weather import WEATHERS, tinted, with_weather

NAMES = list(WEATHERS)
SAMPLES = 240  # frames on each side of the Fréchet distance


def prompted(model: WorldModel, rollout: Rollout, prompts: dict, **options) -> tuple[np.ndarray, np.ndarray]:
    """The frames [P, n, H, W, 3], and the weather that was asked for in each."""
    scene, period = rollout.scene, round(model.game.fps)
    turns = cycle(
        [(number, text) for texts in zip(*prompts.values(), strict=True) for number, text in enumerate(texts)]
    )
    session, frames, asked, weather = model.session(scene, **options), [], [], 0
    for frame in range(len(scene.states)):
        if frame % period == 1:
            weather, text = next(turns)
            session.prompt(text)
        frames.append(session.step(scene.actions[session.action_rows], scene.states[session.frames]).frames)
        asked.append(NAMES.index(list(prompts)[weather]))
    return np.concatenate(frames, 1), np.array(asked)


def weather_seen(frames: np.ndarray, real: np.ndarray) -> np.ndarray:
    """[P, n]: the weather under which the real view is most like the generated one. The median ignores specks."""
    ours, theirs = frames[:, :, 1::4, 1::4].astype(np.int16), real[:, :, 1::4, 1::4]
    apart = [abs(tinted(theirs, name) - ours).sum(-1) for name in NAMES]
    return np.argmin([np.median(one, (2, 3)) for one in apart], 0)


def measure(rollout: Rollout, frames: np.ndarray, asked: np.ndarray, length: int, dino: Dino) -> dict[str, float]:
    """Over the first so many frames. Each is judged against the real one, tinted for the weather that it shows."""
    scene, random, period = rollout.scene, np.random.default_rng(0), round(rollout.scene.game.fps)
    frames, real, live, asked = frames[:, :length], rollout.real[:, :length], rollout.live[:, :length], asked[:length]
    seen = weather_seen(frames, real)
    shown, counts = np.eye(len(NAMES))[seen].sum(0).argmax(1), Consistency()  # by most views
    for number in np.unique(shown):
        referee = Referee(tinted(real, NAMES[number]), scene.states, scene.game, None, live)
        counts += referee(frames)[shown == number]
    follows = ((seen == asked) | ~live).all(0)[period::period]
    players, times = random.permutation(np.argwhere(live))[:SAMPLES].T
    painted = [with_weather(real[p, t], NAMES[asked[t]], random) for p, t in zip(players, times, strict=True)]
    shares = {name: counts.shares()[name] for name in ("others_drawn", "agreement", "agreement_chance")}
    distance = frechet_distance(dino(frames[players, times]), dino(np.stack(painted)))
    figures = {"seconds": (length - 1) / period, "others": counts.cases()["others_drawn"], **shares}
    return figures | {"follows": follows.mean(), "frechet": distance}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("episode", type=Path)
    parser.add_argument("--seconds", type=int, nargs="+", default=[30], help="report after each of these")
    parser.add_argument("--prompts", choices=["test", "fresh", "tuning"], default="test")
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--memory", default="full")
    given = parser.parse_args()
    model, options = (
        WorldModel.from_pretrained(given.checkpoint, memory=given.memory),
        {"fast": given.fast, "steps": given.steps},
    )
    lengths = [1 + round(seconds * model.game.fps) for seconds in given.seconds]
    rollout = Stretch(Episode.open(given.episode), 0, max(lengths)).read(model.config.size)
    prompts = yaml.safe_load(Path(__file__).with_name("prompts.yaml").read_text())[given.prompts]
    frames, asked = prompted(model, rollout, prompts, **options)
    passes, dino = Sampling(**options).method(model.config).passes(model.config), Dino(torch.device("cpu"))
    for length in lengths:
        figures = measure(rollout, frames, asked, length, dino)
        print(json.dumps({"passes": passes} | {name: round(float(value), 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
