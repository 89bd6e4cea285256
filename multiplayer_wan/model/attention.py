"""Dense attention: across to text and buttons, and along time. Tensors are [batch, tokens, heads, d] unless stated."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

EPS = 1e-6  # of Wan's norms
FEW_PAIRS = 128  # of frames; up to here a matrix product would be mostly padding
GPU_TILE = 128


class KeysValues(NamedTuple):
    keys: Tensor
    values: Tensor


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1))


def keys_of(attention: Any, tokens: Tensor) -> KeysValues:
    """A cross-attention's keys and values of tokens [lists, tokens, D]."""
    values = split_heads(attention.v(tokens), attention.num_heads)
    return KeysValues(attention.norm_k(attention.k(tokens)).view(values.shape).to(values.dtype), values)


def cross_attend(attention: Any, x: Tensor, source: Tensor | KeysValues | None, bias: Tensor | None) -> Tensor:
    """Each view, or each chunk of a view, reads its own list of tokens, or their keys if those are cached."""
    assert source is not None and bias is not None
    k, v = keys_of(attention, source) if isinstance(source, Tensor) else source
    q = attention.norm_q(attention.q(x)).to(v.dtype).reshape(len(k), -1, *k.shape[-2:])
    return attention.o(attend(q, k, v, bias).reshape(x.shape))


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Dense attention. `bias` [batch or 1, G, keys] is added to the logits of G equal, consecutive sets of queries."""
    return attend_heads_first(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), bias).transpose(1, 2)


def attend_heads_first(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """Tensors are [batch, heads, tokens, d]. A bias shorter than the keys applies to the last ones."""
    sets, unbiased = bias.shape[1], k.shape[2] - bias.shape[2]
    bias = bias.to(q.dtype)[:, None, :, None]
    if q.is_cuda:
        mask = F.pad(bias, (unbiased, 0)).expand(-1, -1, -1, q.shape[2] // sets, -1).flatten(2, 3)
        return F.scaled_dot_product_attention(q, k, v, mask)
    # PyTorch's fused CPU kernel runs at a third of the rate of these two products in bfloat16.
    logits = (q * q.shape[-1] ** -0.5) @ k.mT
    with torch.no_grad():  # adding a constant changes no gradient
        logits.unflatten(2, (sets, -1))[..., unbiased:].add_(bias)
    in_place = not (logits.requires_grad or torch.compiler.is_compiling())
    return (torch.softmax(logits, -1, out=logits) if in_place else logits.softmax(-1, dtype=v.dtype)) @ v


def attend_along_time(q: Tensor, fresh: KeysValues, past: KeysValues | None, bias: Tensor) -> Tensor:
    """Each token reads the same place in other frames. Tensors are [views, frames, places * heads, d]."""
    sources, scale = [past, fresh] if past else [fresh], q.shape[-1] ** -0.5
    if torch.compiler.is_compiling() and bias.numel() <= FEW_PAIRS:  # fused into sweeps that read the cache in place
        logits = torch.cat([(q[:, :, None].float() * k[:, None]).sum(-1) for k, _ in sources], 2)
        weights = (logits * scale + bias[..., None]).softmax(2).split([k.shape[1] for k, _ in sources], 2)
        parts = [(weight[..., None] * v[:, None]).sum(2) for weight, (_, v) in zip(weights, sources, strict=True)]
        return sum(parts[1:], parts[0]).to(q.dtype)
    # A GPU's fused kernels work in tiles of 128 keys, so several lanes share one, masked from each other.
    room = max(1, GPU_TILE // bias.shape[1]) if q.is_cuda else 1
    lanes = max(count for count in range(1, room + 1) if q.shape[2] % count == 0)
    apart = torch.eye(lanes, device=q.device).log()

    def packed(*parts: Tensor) -> Tensor:
        return torch.cat([x.unflatten(2, (-1, lanes)).transpose(1, 2) for x in parts], 2).flatten(2, 3)

    k, v = (packed(*parts) for parts in zip(*sources, strict=True))
    out = attend_heads_first(packed(q), k, v, (bias[:, None, :, None] + apart[:, None]).flatten(2).flatten(0, 1)[None])
    return out.unflatten(2, (-1, lanes)).transpose(1, 2).flatten(2, 3)
