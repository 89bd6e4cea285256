"""Which weights are adapters, and what they start as."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn

_ADAPTER = re.compile(r"action_|\.cam_[qk]\.|hub_embed|keyboard_embedding|geometry|state_field")
HUB_SEED_SCALE = 0.02
_COPY_OF = {"action_temporal_attn": "self_attn", "action_cross_attn": "cross_attn"}


def is_adapter(key: str) -> bool:
    """False for the weights of Wan's own backbone."""
    return _ADAPTER.search(key) is not None


def fresh_weights(expected: Mapping[str, Tensor], backbone: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Starting values for the adapters among `expected`, with which actions and cameras have no effect yet.

    The action attentions are copies of the block's own with a zero output; camera maps are zero. Hub seeds
    differ, or hubs that share a clock would stay copies of each other however long they trained.
    """
    dtype = backbone["head.head.weight"].dtype
    fresh = {}
    for key, like in expected.items():
        if not is_adapter(key):
            continue
        original = re.sub("|".join(_COPY_OF), lambda name: _COPY_OF[name[0]], key)
        if "hub_embed" in key:
            fresh[key] = HUB_SEED_SCALE * torch.randn(like.shape, dtype=dtype)
        elif re.search(r"\.o\.|\.cam_|geometry\.(to_|gain)|state_field\.(to_|memory|cards)", key):
            fresh[key] = torch.zeros(like.shape, dtype=dtype)
        elif original in backbone:
            fresh[key] = backbone[original].clone()
        elif like.ndim == 2:
            fresh[key] = nn.init.xavier_uniform_(torch.empty(like.shape, dtype=dtype))
        else:  # a norm's scale or a bias
            fresh[key] = torch.full(like.shape, key.endswith("weight"), dtype=dtype)
    return fresh
