"""Run by torchrun: trains the quick recipe, and fails unless the weights are sharded exactly when it asks for that."""

import sys

import torch
from torch.distributed.tensor import DTensor

from multiplayer_wan.training.loop import Trainer, train
from multiplayer_wan.training.recipe import Recipe

recipe, run = Recipe.load("arena-quick", sys.argv[1:]), Trainer.run


def checked_run(trainer):
    assert torch.distributed.get_world_size() == 2
    for weight in trainer.transformer.blocks[0].ffn.parameters():
        local = weight.to_local() if isinstance(weight, DTensor) else weight
        assert local.numel() * (2 if recipe.shard else 1) == weight.numel()
    return run(trainer)


Trainer.run = checked_run
train(recipe)
torch.distributed.destroy_process_group()
