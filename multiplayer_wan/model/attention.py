"""Attention in plain PyTorch, for the CPU and for training.

Queries, keys and values are [batch, tokens, heads, d] throughout.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from multiplayer_wan.model.rule import Layout, run_of_token

KEY_MULTIPLE = 32  # key lists are padded to this, so that more of them share a product
CPU_SCORES = 4_000_000  # scores of one product that still fit the processor's cache
CPU_GATHERED = 16_000_000  # values gathered at a time, likewise


class KeysValues(NamedTuple):
    keys: Tensor
    values: Tensor


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Dense attention. `bias` [batch or 1, G, keys] is added to the logits of G equal, consecutive sets of queries."""
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    sets = bias.shape[1]
    bias = bias.to(q.dtype)[:, None, :, None]
    if q.is_cuda:
        mask = bias.expand(-1, -1, -1, q.shape[2] // sets, -1).flatten(2, 3)
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)
    # PyTorch's fused CPU kernel runs at a third of the rate of these two products in bfloat16.
    logits = ((q * q.shape[-1] ** -0.5) @ k.mT).unflatten(2, (sets, -1)).add_(bias)
    return (logits.softmax(-1, dtype=v.dtype).flatten(2, 3) @ v).transpose(1, 2)


def attend_along_time(q: Tensor, fresh: KeysValues, past: KeysValues | None, bias: Tensor) -> Tensor:
    """Each token reads the same place in other frames. Tensors are [views, frames, places * heads, d]."""
    k, v = fresh if past is None else (torch.cat(pair, 1) for pair in zip(past, fresh, strict=True))
    if q.is_cuda:  # fused kernels pad a few queries to a whole tile
        logits = torch.einsum("vfxd,vgxd->vxfg", q * q.shape[-1] ** -0.5, k) + bias
        return torch.einsum("vxfg,vgxd->vfxd", logits.softmax(-1).to(v.dtype), v)
    return attend(q, k, v, bias[None])


class Gather(NamedTuple):
    """Each stream's chunk lists the keys that it may read. Lists of one length form a bucket: one batched product."""

    queries: Tensor  # token numbers, bucket by bucket
    keys: Tensor
    restore: Tensor  # puts the queries back in order
    biases: list[Tensor]  # [lists, frames of a chunk, keys] for each bucket
    query_counts: list[int]
    key_counts: list[int]

    @property
    def pairs(self) -> int:
        """Query-key pairs computed, padding included."""
        return sum(count * bias.shape[2] for count, bias in zip(self.query_counts, self.biases, strict=True))


@lru_cache(maxsize=4)  # every layer and denoising step of a chunk asks for the same one
def plan_gather(packed_rule: bytes, layout: Layout, device: torch.device) -> Gather:
    query_sizes, key_run = layout.query_sizes, run_of_token(layout.key_sizes)
    rule = np.frombuffer(packed_rule, bool).reshape(-1, len(query_sizes), len(layout.key_sizes))
    query_ends = query_sizes.cumsum()
    buckets = defaultdict(list)
    for sample, allowed in enumerate(rule):
        for run in np.flatnonzero(query_sizes)[:: layout.chunk]:
            reads = allowed[run : run + layout.chunk]
            queries = np.arange(query_ends[run] - query_sizes[run], query_ends[run + layout.chunk - 1])
            wanted = np.flatnonzero(reads.any(0)[key_run])
            keys = np.resize(wanted, -(-len(wanted) // KEY_MULTIPLE) * KEY_MULTIPLE)
            mask = reads[:, key_run[keys]]
            mask[:, len(wanted) :] = False
            entry = (queries + sample * query_ends[-1], keys + sample * len(key_run), mask)
            buckets[len(queries), len(keys)].append(entry)

    parts = []
    for (query_count, key_count), entries in buckets.items():
        step = max(1, CPU_SCORES // (query_count * key_count)) if device.type == "cpu" else len(entries)
        parts += [
            [np.stack(column) for column in zip(*entries[start : start + step], strict=True)]
            for start in range(0, len(entries), step)
        ]
    query_order, key_order = (np.concatenate([part[column].ravel() for part in parts]) for column in (0, 1))
    return Gather(
        *(torch.from_numpy(order).to(device) for order in (query_order, key_order, query_order.argsort())),
        biases=[torch.from_numpy(part[2]).to(device).float().log() for part in parts],
        query_counts=[part[0].size for part in parts],
        key_counts=[part[1].size for part in parts],
    )


def _attend_gathered(q: Tensor, sources: list[KeysValues], gather: Gather) -> Tensor:
    def in_buckets(x: Tensor, order: Tensor, counts: list[int]) -> list[Tensor]:
        parts = x.flatten(0, 1).index_select(0, order).split(counts)
        return [part.unflatten(0, (len(bias), -1)) for part, bias in zip(parts, gather.biases, strict=True)]

    def some_heads(q: Tensor, *keys_and_values: Tensor) -> Tensor:
        k, v = (torch.cat(x, 1) if len(x) > 1 else x[0] for x in (keys_and_values[::2], keys_and_values[1::2]))
        buckets = zip(
            in_buckets(q, gather.queries, gather.query_counts),
            in_buckets(k, gather.keys, gather.key_counts),
            in_buckets(v, gather.keys, gather.key_counts),
            gather.biases,
            strict=True,
        )
        out = torch.cat([attend(*bucket).flatten(0, 1) for bucket in buckets])
        return out.index_select(0, gather.restore).view(q.shape)

    step = max(1, CPU_GATHERED // (len(gather.keys) * q.shape[3]))
    tensors = [q, *(tensor for source in sources for tensor in source)]
    if q.is_cuda or step >= q.shape[2]:
        return some_heads(*tensors)
    return torch.cat([some_heads(*part) for part in zip(*(x.split(step, 2) for x in tensors), strict=True)], 2)


def _by_rule(
    q: Tensor, tensors: list[Tensor], rule: Tensor, sizes: list[int], players: int, frames: int, past: int, chunk: int
) -> Tensor:
    gather = plan_gather(rule.numpy().tobytes(), Layout(tuple(sizes), players, frames, past, chunk), q.device)
    return _attend_gathered(q, [KeysValues(*tensors[i : i + 2]) for i in range(0, len(tensors), 2)], gather)


# Opaque to the compiler, because the buckets change with the groups and the graph must not.
_by_rule_op = torch.library.custom_op("mpwan::attend_by_rule", _by_rule, mutates_args=())
_by_rule_op.register_fake(lambda q, *_: q.new_empty(q.shape))


class GatheredAttention(NamedTuple):
    """The attentions of a pass that read the cache. Any device, and differentiable."""

    rule: Tensor  # stays on the host
    time_bias: Tensor  # [frames, past frames + frames]
    layout: Layout

    def joint(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        run = _by_rule_op if torch.compiler.is_compiling() else _by_rule
        layout = self.layout
        shape = (list(layout.sizes), layout.players, layout.frames, layout.past_frames, layout.chunk)
        return run(q, [*(past or ()), *fresh], self.rule, *shape)

    def along_time(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        return attend_along_time(q, fresh, past, self.time_bias)

    def computed_pairs(self) -> int:
        return plan_gather(self.rule.numpy().tobytes(), self.layout, self.time_bias.device).pairs
