"""Joint attention in plain PyTorch, for the CPU: each stream gathers the keys that the mask allows it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.model.attention import KeysValues, attend_along_time, attend_heads_first
from multiplayer_wan.model.mask import Layout, run_of_token

KEY_MULTIPLE = 32  # key lists are padded to this, so that more of them share a product
CPU_SCORES = 4_000_000  # one head's scores in a product that still fits the processor's cache
CPU_GATHERED = 12_000_000  # values gathered at a time, likewise


class Gather(NamedTuple):
    """Each stream's chunk lists the keys that it may read. Lists of one length form a bucket: one batched product."""

    heads: int  # taken at a time
    queries: Tensor  # rows of [batch * tokens * heads, d], in the order bucket, list, head, token
    keys: Tensor
    restore: Tensor  # puts the queries back in order
    query_counts: list[int]  # rows in each bucket
    key_counts: list[int]
    biases: list[Tensor]  # [lists, frames of a chunk, last keys] for each bucket


def _key_lists(mask: np.ndarray, layout: Layout) -> dict[tuple[int, int], list[tuple[np.ndarray, ...]]]:
    """Queries, keys and mask of each stream's chunk, by their sizes. Keys that need the mask come last."""
    query_sizes, key_run = layout.query_sizes, run_of_token(layout.key_sizes)
    query_ends = query_sizes.cumsum()
    lists: dict[tuple[int, int], list[tuple[np.ndarray, ...]]] = defaultdict(list)
    for sample, allowed in enumerate(mask):
        for run in np.flatnonzero(query_sizes)[:: layout.chunk]:
            reads = allowed[run : run + layout.chunk]
            queries = np.arange(query_ends[run] - query_sizes[run], query_ends[run + layout.chunk - 1])
            always, ever = reads.all(0), reads.any(0)
            wanted = np.concatenate([np.flatnonzero(runs[key_run]) for runs in (always, ever & ~always)])
            keys = np.resize(wanted, -(-len(wanted) // KEY_MULTIPLE) * KEY_MULTIPLE)
            is_read = reads[:, key_run[keys]]
            is_read[:, len(wanted) :] = False
            entry = (queries + sample * query_ends[-1], keys + sample * len(key_run), is_read)
            lists[len(queries), len(keys)].append(entry)
    return lists


@lru_cache(maxsize=2)  # every layer and denoising step of a chunk asks for the same one
def plan_gather(packed_mask: bytes, layout: Layout, heads: int, d: int, device: torch.device) -> Gather:
    mask = np.frombuffer(packed_mask, bool).reshape(-1, len(layout.query_sizes), len(layout.key_sizes))
    on_cpu, buckets = device.type == "cpu", []
    for (query_count, key_count), entries in _key_lists(mask, layout).items():
        step = max(1, CPU_SCORES // (query_count * key_count)) if on_cpu else len(entries)
        for start in range(0, len(entries), step):
            buckets.append([np.stack(column) for column in zip(*entries[start : start + step], strict=True)])
    queries, keys, masks = zip(*buckets, strict=True)

    most = max(2, CPU_GATHERED // (d * sum(part.size for part in keys))) if on_cpu else heads
    heads = max(count for count in range(1, most + 1) if heads % count == 0)
    head = torch.arange(heads, device=device)[:, None]
    query_rows, key_rows = (
        torch.cat([(torch.from_numpy(part).to(device)[:, None] * heads + head).flatten() for part in parts])
        for parts in (queries, keys)
    )
    return Gather(
        heads,
        query_rows,
        key_rows,
        restore=torch.empty_like(query_rows).scatter_(0, query_rows, torch.arange(len(query_rows), device=device)),
        query_counts=[heads * part.size for part in queries],
        key_counts=[heads * part.size for part in keys],
        biases=[torch.from_numpy(mask[..., mask.all((0, 1)).argmin() :]).to(device).float().log() for mask in masks],
    )


def _attend_gathered(gather: Gather, q: Tensor, *keys_and_values: Tensor) -> Tensor:
    def in_buckets(sources: tuple[Tensor, ...], rows: Tensor, counts: list[int]) -> Iterator[Tensor]:
        x = (torch.cat(sources, 1) if len(sources) > 1 else sources[0]).flatten(0, 2)
        # One gather has one backward. Without gradients, each bucket is gathered just in time and stays in the cache.
        lazily = (x.index_select(0, part) for part in rows.split(counts))
        parts = x.index_select(0, rows).split(counts) if x.requires_grad else lazily
        for part, bias in zip(parts, gather.biases, strict=True):
            yield part.unflatten(0, (len(bias), gather.heads, -1))

    buckets = zip(
        in_buckets((q,), gather.queries, gather.query_counts),
        in_buckets(keys_and_values[::2], gather.keys, gather.key_counts),
        in_buckets(keys_and_values[1::2], gather.keys, gather.key_counts),
        gather.biases,
        strict=True,
    )
    out = torch.cat([attend_heads_first(*bucket).flatten(0, 2) for bucket in buckets])
    return out.index_select(0, gather.restore).view(q.shape)


def _by_mask(tensors: list[Tensor], mask: Tensor, sizes: list[int], counts: list[int]) -> Tensor:
    """`tensors` are the queries, then keys and values of the cache, if any, and of the pass."""
    q, layout = tensors[0], Layout(tuple(sizes), *counts)
    gather = plan_gather(mask.numpy().tobytes(), layout, *q.shape[2:], q.device)
    if gather.heads == q.shape[2]:
        return _attend_gathered(gather, *tensors)
    some_heads = zip(*(x.split(gather.heads, 2) for x in tensors), strict=True)
    return torch.cat([_attend_gathered(gather, *part) for part in some_heads], 2)


# Opaque to the compiler, because the buckets change with the groups and the graph must not.
_by_mask_op = torch.library.custom_op("mpwan::attend_by_mask", _by_mask, mutates_args=())
_by_mask_op.register_fake(lambda tensors, *_: tensors[0].new_empty(tensors[0].shape))
_by_mask_between_graphs = torch.compiler.disable(_by_mask)  # for training: an operator would need its own backward


class GatheredAttention(NamedTuple):
    """The attentions of a pass that read the cache. Any device, and differentiable."""

    mask: Tensor  # stays on the host
    time_bias: Tensor  # [frames, past frames + frames]
    layout: Layout

    @classmethod
    def plan(cls, mask: np.ndarray, time_bias: Tensor, layout: Layout) -> "GatheredAttention":
        return cls(torch.from_numpy(mask), time_bias, layout)

    def joint(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        run = _by_mask_op if torch.compiler.is_compiling() and not q.requires_grad else _by_mask_between_graphs
        layout = self.layout
        counts = [layout.players, layout.frames, layout.past_frames, layout.chunk, layout.remote_views]
        return run([q, *(past or ()), *fresh], self.mask, list(layout.sizes), counts)

    def along_time(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        return attend_along_time(q, fresh, past, self.time_bias)

    def computed_pairs(self) -> int:
        lists = _key_lists(self.mask.numpy(), self.layout)
        return sum(queries * keys * len(entries) for (queries, keys), entries in lists.items())
