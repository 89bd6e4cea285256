"""The query-key pairs that a checkpoint's attention mask allows on a dataset, as a share of all-to-all's.

Usage: python examples/meltingpot/pairs.py CHECKPOINT DATASET
"""

import sys

import numpy as np

from multiplayer_wan.benchmarks.cached_pass import joint_pairs
from multiplayer_wan.checkpoint.reading import read_description
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.model.conditioning import Conditioner

checkpoint, dataset = sys.argv[1:]
model, counts = read_description(checkpoint), []
config = model.model
for episode in map(Episode.open, find_episodes(dataset)):
    conditioner = Conditioner(config, model.game, episode.game, episode.states[:0])
    controls, _ = conditioner.advance(episode.actions[:-1], episode.states, episode.level)
    for frame in range(config.window, len(controls)):
        counts.append(joint_pairs(config, controls[frame : frame + 1], controls[frame - config.window : frame]))
allowed, all_to_all = np.transpose(counts)
print(f"{allowed.sum() / all_to_all.sum():.1%} on average, {(allowed / all_to_all).max():.1%} at most")
