"""Triton kernels for the two attentions that read the cache. The mask reaches them as data, from `tiled.py`."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = tl.constexpr(1.4426950408889634)


class TileShape(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


def tile_shape(device: torch.device, dtype: torch.dtype) -> TileShape:
    """The fastest of those timed on an H100, with a shorter pipeline on cards that have less shared memory."""
    if dtype == torch.float32:
        return TileShape(32, 32, 4, 1)
    return TileShape(64, 64, 4, 5 if torch.cuda.get_device_capability(device)[0] in (9, 10) else 3)


@triton.jit
def _joint_kernel(
    q_ptr: tl.tensor,
    fresh_k: tl.tensor_descriptor,
    fresh_v: tl.tensor_descriptor,
    past_k: tl.tensor_descriptor,
    past_v: tl.tensor_descriptor,
    tiles_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    query_bits_ptr: tl.tensor,
    key_bits_ptr: tl.tensor,
    out_ptr: tl.tensor,
    hub_out_ptr: tl.tensor,
    hub_weight_ptr: tl.tensor,
    PLAYERS: tl.constexpr,
    OWN: tl.constexpr,
    HUBS: tl.constexpr,
    PAST: tl.constexpr,
    FRESH_KEYS: tl.constexpr,
    KEY_TILES: tl.constexpr,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    QUERY_TILES: tl.constexpr = (OWN + HUBS + M - 1) // M
    FRESH: tl.constexpr = PLAYERS * OWN + HUBS
    WIDTH: tl.constexpr = HEADS * D
    head, sample = tl.program_id(1), tl.program_id(2)
    player = tl.program_id(0) // QUERY_TILES
    block = sample * PLAYERS + player
    tile = sample * PLAYERS * QUERY_TILES + tl.program_id(0)
    row = tl.program_id(0) % QUERY_TILES * M + tl.arange(0, M)
    token = sample.to(tl.int64) * FRESH + tl.where(row < OWN, player * OWN + row, (PLAYERS - 1) * OWN + row)
    channel = head * D + tl.arange(0, D)

    q = tl.load(q_ptr + token[:, None] * WIDTH + channel[None, :], (row < OWN + HUBS)[:, None], 0.0)
    query_bits = tl.load(query_bits_ptr + row, row < OWN + HUBS, 0)
    key_bits_ptr += block * (PAST + FRESH_KEYS)
    tiles_ptr += tile * KEY_TILES * 3

    scale = LOG2_E * D**-0.5
    peak = tl.full([M], -1e30, tl.float32)  # finite, so that a row with no key yet gives no NaN
    total = tl.zeros([M], tl.float32)
    out = tl.zeros([M, D], tl.float32)
    end = 0
    for kind in tl.static_range(4):
        keys, values = (past_k, past_v) if kind < 2 else (fresh_k, fresh_v)
        origin = sample * PAST if kind < 2 else sample * FRESH_KEYS - PAST
        begin, end = end, tl.load(ends_ptr + 4 * tile + kind).to(tl.int32)
        for index in range(begin, end):
            start = tl.load(tiles_ptr + 3 * index).to(tl.int32)
            logits = tl.dot(q, keys.load([origin + start, head * D]).T, input_precision="ieee")
            if kind % 2:  # the keys differ in who may read them
                key = start + tl.arange(0, N)
                key_bits = tl.load(key_bits_ptr + key, key < tl.load(tiles_ptr + 3 * index + 1), 0)
                logits = tl.where((query_bits[:, None] & key_bits[None, :]) != 0, logits, float("-inf"))
                new_peak = tl.maximum(peak, tl.max(logits, 1) * scale)
                lowered = new_peak
            else:  # a row reads all of them or none, which costs nothing per key
                reads = (query_bits & tl.load(tiles_ptr + 3 * index + 2)) != 0
                new_peak = tl.where(reads, tl.maximum(peak, tl.max(logits, 1) * scale), peak)
                lowered = tl.where(reads, new_peak, float("inf"))
            weights = tl.exp2(logits * scale - lowered[:, None])
            decay = tl.exp2(peak - new_peak)
            total = total * decay + tl.sum(weights, 1)
            v = values.load([origin + start, head * D])
            out = tl.dot(weights.to(v.dtype), v, out * decay[:, None], input_precision="ieee")
            peak = new_peak

    total = tl.maximum(total, 1e-30)
    out = (out / total[:, None]).to(q.dtype)
    tl.store(out_ptr + token[:, None] * WIDTH + channel[None, :], out, (row < OWN)[:, None])
    hub, is_hub = block * HUBS + row - OWN, (row >= OWN) & (row < OWN + HUBS)
    tl.store(hub_out_ptr + hub[:, None] * WIDTH + channel[None, :], out, is_hub[:, None])
    tl.store(hub_weight_ptr + hub * HEADS + head, (peak + tl.log2(total)) / LOG2_E, is_hub)


@torch.library.custom_op("mpwan::joint", mutates_args=())
def joint(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past_k: Tensor,
    past_v: Tensor,
    tiles: Tensor,
    ends: Tensor,
    query_bits: Tensor,
    key_bits: Tensor,
    shape: list[int],
) -> Tensor:
    """Softmax attention of q [B, tokens, heads, d] over the listed tiles of the cache and of the pass's own keys."""
    batch, tokens, heads, d = q.shape
    players, query_tiles, key_tiles = tiles.shape[1:4]
    # tokens = players * own + hubs, and a block has own + hubs queries. One player's block simply is all tokens.
    own = (tokens - len(query_bits)) // (players - 1) if players > 1 else tokens
    hubs = tokens - players * own
    out = q.new_empty(q.shape)
    hub_out = q.new_empty(batch, players, hubs, heads, d)
    hub_weight = q.new_empty(batch, players, hubs, heads, 1, dtype=torch.float32)
    queries, keys, warps, stages = shape
    _joint_kernel[players * query_tiles, heads, batch](
        q.contiguous(),
        *(TensorDescriptor.from_tensor(x.reshape(-1, heads * d), [keys, d]) for x in (k, v, past_k, past_v)),
        *(tiles, ends, query_bits, key_bits, out, hub_out, hub_weight),
        *(players, own, hubs, past_k.shape[1], k.shape[1], key_tiles, heads, d, queries, keys),
        num_warps=warps,
        num_stages=stages,
    )
    out[:, players * own :] = (hub_out * hub_weight.softmax(1)).sum(1)
    return out


@triton.jit
def _time_kernel(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    past_k_ptr: tl.tensor,
    past_v_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    FRAMES: tl.constexpr,
    PAST: tl.constexpr,
    LANES: tl.constexpr,
    D: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    view = tl.program_id(1).to(tl.int64)
    channel = (tl.program_id(0) * D + tl.arange(0, D))[None, :]
    row, column = tl.arange(0, M)[:, None], tl.arange(0, N)
    key = column[:, None]
    cached, inside = key < PAST, key < PAST + FRAMES
    query_at = (view * FRAMES + row) * LANES * D + channel
    key_at = tl.where(cached, view * PAST + key, view * FRAMES + key - PAST) * LANES * D

    q = tl.load(q_ptr + query_at, row < FRAMES, 0.0)
    k = tl.load(tl.where(cached, past_k_ptr + key_at, k_ptr + key_at) + channel, inside, 0.0)
    v = tl.load(tl.where(cached, past_v_ptr + key_at, v_ptr + key_at) + channel, inside, 0.0)
    bias_at = bias_ptr + tl.minimum(row, FRAMES - 1) * (PAST + FRAMES) + column[None, :]
    bias = tl.load(bias_at, column[None, :] < PAST + FRAMES, float("-inf"))
    logits = tl.dot(q, tl.trans(k), input_precision="ieee") * D**-0.5 + bias
    weights = tl.exp(logits - tl.max(logits, 1)[:, None])
    out = tl.dot(weights.to(v.dtype), v, input_precision="ieee") / tl.sum(weights, 1)[:, None]
    tl.store(out_ptr + query_at, out.to(q.dtype), row < FRAMES)


@torch.library.custom_op("mpwan::along_time", mutates_args=())
def along_time(q: Tensor, k: Tensor, v: Tensor, past_k: Tensor, past_v: Tensor, bias: Tensor) -> Tensor:
    """Each lane of q [views, frames, lanes, d] reads the same lane of every frame. Bound by memory, so one sweep."""
    views, frames, lanes, d = q.shape
    past = past_k.shape[1]
    out = q.new_empty(q.shape)
    _time_kernel[lanes, views](
        *(x.contiguous() for x in (q, k, v, past_k, past_v, bias)),
        out,
        *(frames, past, lanes, d, *(max(16, triton.next_power_of_2(count)) for count in (frames, past + frames))),
        num_warps=2,
    )
    return out


for _operator in (joint, along_time):
    _operator.register_fake(lambda q, *_: q.new_empty(q.shape))
