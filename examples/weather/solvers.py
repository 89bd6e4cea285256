"""How near each sampler comes to 500 Euler steps: one frame of two views under each weather, from the same noise.

python examples/weather/solvers.py harvest-weather-2 EPISODE
"""

import argparse
from pathlib import Path

import torch
import yaml

from multiplayer_wan import WorldModel, read_scenes
from multiplayer_wan.generation.options import Sampling

SAMPLERS = [
    {"steps": 500},
    *(
        {"steps": steps, "solver": solver}
        for solver, steps in [("euler", 50), ("euler", 20), ("unipc", 20), ("unipc", 14)]
    ),
    {"fast": True},
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint")
parser.add_argument("episode", type=Path)
parser.add_argument("--prompts", choices=["test", "tuning"], default="test")
given = parser.parse_args()
model = WorldModel.from_pretrained(given.checkpoint, dtype="float32")  # bfloat16 would round away the differences
prompts = yaml.safe_load(Path(__file__).with_name("prompts.yaml").read_text())[given.prompts]
cases = [
    (*read_scenes(given.episode, model.config.size, frames=2, start=20 * number, players=2).values(), texts[0])
    for number, texts in enumerate(prompts.values())
]
solution = None
for options in SAMPLERS:
    made = torch.stack(
        [
            [*model.stream(scene, prompt=text, seed=seed, **options)][1].latents
            for seed, (scene, text) in enumerate(cases)
        ]
    )
    solution = made if solution is None else solution
    error = model.config.pixel_std * (made - solution).abs()
    passes = Sampling(**options).method(model.config).passes(model.config)
    print(f"{options}: {passes} passes; levels off: mean {error.mean():.2f}, RMS {error.square().mean().sqrt():.2f}")
