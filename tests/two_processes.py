"""Run by torchrun: trains each recipe of a JSON list, and fails unless its weights are sharded exactly if it asks."""

import json
import sys

import torch
from torch.distributed.tensor import DTensor

from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.video_run import VideoRun, train

run = VideoRun.run


def checked_run(trainer):
    assert torch.distributed.get_world_size() == 2
    for weight in trainer.transformer.blocks[0].ffn.parameters():
        local = weight.to_local() if isinstance(weight, DTensor) else weight
        assert local.numel() * (2 if trainer.recipe.shard else 1) == weight.numel()
    return run(trainer)


VideoRun.run = checked_run
for values in json.loads(sys.argv[1]):
    train(Recipe.parse(values, "argument"))
torch.distributed.destroy_process_group()
