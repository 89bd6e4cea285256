"""Runs the transformer against a cache as fast as the device allows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from multiplayer_wan.model.attention import GatheredAttention
from multiplayer_wan.model.block import Block
from multiplayer_wan.model.cache import Cache
from multiplayer_wan.model.compiling import compiled
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import has_triton, keep_freed_memory
from multiplayer_wan.model.plan import AttentionPlanner
from multiplayer_wan.model.transformer import Transformer


def _kernel_attention(transformer: Transformer, first: Controls) -> AttentionPlanner | None:
    """The Triton kernels, if they can run here. Their masks have a bit for each frame of a player and of each hub."""
    config = transformer.config
    fits = config.head_dim in (16, 32, 64, 128) and (first.membership.shape[2] + 2) * config.chunk < 64
    if not (fits and has_triton(transformer.device)):
        return None
    from multiplayer_wan.model.kernels import tile_shape
    from multiplayer_wan.model.tiles import TiledAttention

    return partial(TiledAttention.plan, shape=tile_shape(transformer.device, transformer.dtype))


class _Replayed:
    """Calls a function once, then replays it as a CUDA graph. It must read and write the same tensors every time."""

    def __init__(self, function: Callable[[], Any], pool: object) -> None:
        self._function, self._pool = function, pool
        self._graph: torch.cuda.CUDAGraph | None = None
        self._result: Any = None

    def __call__(self) -> Any:
        if self._graph is not None:
            self._graph.replay()
            return self._result
        result = self._function()  # kernels compile here; capturing runs nothing
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, self._pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            self._result = self._function()
        return result


class CachedPasses:
    """The passes of one world. For each chunk: `begin`, any number of `predict`, then `commit`."""

    def __init__(self, transformer: Transformer, first: Controls, text: Tensor | None, compile: bool) -> None:
        config, (batch, frames, players) = transformer.config, first.present.shape
        device = transformer.device
        kernels = _kernel_attention(transformer, first)
        self.cache = Cache(transformer, first, text, kernels or GatheredAttention.plan)
        self.plan = self.cache.begin(first)
        latents = torch.zeros(batch, players, config.channels, frames, *config.latent_size, device=device)
        timesteps = torch.zeros(batch, players, frames, device=device)
        self._inputs = latents, timesteps
        if compile:
            keep_freed_memory(device)
        run_block = compiled(Block.forward) if compile else Block.__call__
        arguments = (latents, timesteps, self.plan, self.cache.contexts)
        self._predict: Callable[[], Tensor] = partial(transformer.forward, *arguments, None, run_block)
        self._commit: Callable[[], object] = partial(
            transformer.run_blocks, *arguments, self.cache.ring.keep, run_block
        )
        if kernels:
            pool = torch.cuda.graph_pool_handle()
            self._predict, self._commit = _Replayed(self._predict, pool), _Replayed(self._commit, pool)

    def begin(self, controls: Controls) -> None:
        for old, new in zip(tree_leaves(self.plan), tree_leaves(self.cache.begin(controls)), strict=True):
            if isinstance(old, Tensor):
                old.copy_(new)

    def predict(self, latents: Tensor, timesteps: Tensor) -> Tensor:
        """Both broadcast over the batch and players. The result is valid until the next pass."""
        self._inputs[0].copy_(latents)
        self._inputs[1].copy_(timesteps)
        return self._predict()

    def commit(self, latents: Tensor, timestep: float) -> None:
        """Make the finished chunk part of the past."""
        self._inputs[0].copy_(latents)
        self._inputs[1].fill_(timestep)
        self._commit()
        self.cache.ring.advance()
