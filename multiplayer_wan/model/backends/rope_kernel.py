"""`rope.norm_and_rope` as one Triton sweep, forward only. The compiler's takes four times as long."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _kernel(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    rope_ptr: tl.tensor,
    added_ptr: tl.tensor,
    out_ptr: tl.tensor,
    eps: tl.tensor,
    TOKENS: tl.constexpr,
    ROPES: tl.constexpr,
    SHARING: tl.constexpr,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
) -> None:
    row, head = tl.program_id(0), tl.arange(0, H)[:, None]
    channel, inside = head * D + tl.arange(0, D)[None, :], head < HEADS
    at = row.to(tl.int64) * HEADS * D + channel
    x = tl.load(x_ptr + at, inside, 0.0).to(tl.float32)
    if RUNS:
        run = row % TOKENS // RUN
        x += tl.load(added_ptr + (row // TOKENS * RUNS + run) * HEADS * D + channel, inside & (run < RUNS), 0.0)
    x *= tl.rsqrt(tl.sum(x * x) / (HEADS * D) + eps) * tl.load(weight_ptr + channel, inside, 0.0)
    first, second = tl.split(tl.reshape(x, [H, D // 2, 2]))
    rope = tl.load(rope_ptr + row // SHARING % ROPES * D + 0 * head + tl.arange(0, D)[None, :])
    cos, sin = tl.split(tl.reshape(rope, [H, D // 2, 2]))
    out = tl.reshape(tl.join(first * cos - second * sin, first * sin + second * cos), [H, D])
    tl.store(out_ptr + at, out.to(out_ptr.dtype.element_ty), inside)


@torch.library.custom_op("mpwan::norm_and_rope", mutates_args=())
def _norm_and_rope(x: Tensor, weight: Tensor, eps: float, rope: Tensor, added: Tensor | None, run: int) -> Tensor:
    """`rope` has a row for each token, or one that all tokens along the last axis share."""
    tokens, d, out = x.shape[-2], 2 * rope.shape[-2], x.new_empty(x.shape)
    heads, runs = x.shape[-1] // d, 0 if added is None else added.shape[1]
    _kernel[(x.numel() // x.shape[-1],)](
        *(tensor.contiguous() for tensor in (x, weight, rope, x if added is None else added)),
        *(out, eps, tokens, rope.numel() // d, tokens // rope.shape[-3], runs, run),
        *(heads, d, triton.next_power_of_2(heads)),
    )
    return out


_norm_and_rope.register_fake(lambda x, *_: x.new_empty(x.shape))


def norm_and_rope(x: Tensor, norm: Any, rope: Tensor, added: Tensor | None = None, run: int = 1) -> Tensor:
    return _norm_and_rope(x, norm.weight, norm.eps, rope, added, run).unflatten(-1, (-1, 2 * rope.shape[-2]))
