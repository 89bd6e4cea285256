"""Runs the transformer against a cache as fast as the device allows."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from multiplayer_wan.model.attention import GatheredAttention
from multiplayer_wan.model.block import Block
from multiplayer_wan.model.cache import Cache
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.plan import Plan
from multiplayer_wan.model.transformer import BlockRunner, Transformer

MAX_GRAPHS = 256  # each player count, size and precision that a process runs has its own


@cache
def compiled_block() -> BlockRunner:
    """One graph serves every layer, so compiling costs one block's time and not thirty."""
    return torch.compile(Block.forward, fullgraph=True, dynamic=False)


class _Replayed:
    """Calls a function once, then replays it as a CUDA graph. It must read and write the same tensors every time."""

    def __init__(self, function: Callable[[], Tensor | None], pool: object) -> None:
        self._function, self._pool = function, pool
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Tensor | None:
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
        self.cache = Cache(transformer, first, text)
        self.plan: Plan = self.cache.begin(first)
        latents = torch.zeros(batch, players, config.channels, frames, *config.latent_size, device=device)
        timesteps = torch.zeros(batch, players, frames, device=device)
        self._inputs = latents, timesteps
        arguments = (latents, timesteps, self.plan, self.cache.contexts)
        run_block = compiled_block() if compile else Block.__call__

        def one_pass(keep: Callable | None) -> Callable[[], Tensor | None]:
            def run() -> Tensor | None:
                with torch._dynamo.config.patch(recompile_limit=MAX_GRAPHS, accumulated_recompile_limit=MAX_GRAPHS):
                    return transformer(*arguments, keep, run_block)

            return run

        self._predict, self._commit = one_pass(None), one_pass(self.cache.keep)
        if not isinstance(self.plan.attention, GatheredAttention):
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
        prediction = self._predict()
        assert prediction is not None
        return prediction

    def commit(self, latents: Tensor) -> None:
        """Make the finished chunk part of the past."""
        self._inputs[0].copy_(latents)
        self._inputs[1].zero_()
        self._commit()
        self.cache.advance()
