"""Runs the transformer against a KV cache as fast as the device allows."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from multiplayer_wan.model.backends.compile import compiled
from multiplayer_wan.model.backends.gathered import GatheredAttention
from multiplayer_wan.model.backends.view_parallel import ViewParallelAttention, ViewSplit
from multiplayer_wan.model.block import Block, BlockRunner
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import has_triton, keep_freed_memory
from multiplayer_wan.model.kv_cache import KVCache, copy_into
from multiplayer_wan.model.plan import AttentionPlanner, Plan
from multiplayer_wan.model.transformer import Transformer


def _kernel_attention(transformer: Transformer, first: Controls) -> AttentionPlanner | None:
    """The Triton kernels, if they can run here. Their masks have a bit for each frame of a player and of each hub."""
    config = transformer.config
    fits = config.head_dim in (16, 32, 64, 128) and (first.membership.shape[2] + 2) * config.chunk < 64
    if not (fits and has_triton(transformer.device)):
        return None
    from multiplayer_wan.model.backends.attention_kernels import tile_shape
    from multiplayer_wan.model.backends.tiled import TiledAttention

    return partial(TiledAttention.plan, shape=tile_shape(transformer.device, transformer.dtype))


class _Graphs:
    """Replays each kind of work as a CUDA graph. It must use the same tensors every time."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._is_warm = False
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}

    def run(self, kind: Hashable, work: Callable[[], Any]) -> Any:
        if not self._is_warm:  # kernels compile here. Any later run outside the pool would need room of its own
            self._is_warm = True
            return work()
        if kind not in self._captured:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                self._captured[kind] = graph, work()
        graph, result = self._captured[kind]
        graph.replay()
        return result


def _up_to_last_keys(transformer: Transformer, block: Block, *inputs: Any) -> Any:
    return (block.keys_only if block is transformer.blocks[-1] else block)(*inputs)


class CachedPasses:
    """One world's passes. For each chunk: `begin`, any number of `predict`, then `commit` or a `predict` that keeps.

    With a `split`, the controls are the whole world's, and the text and latents those of this process's views.
    """

    @torch.no_grad()
    def __init__(
        self,
        transformer: Transformer,
        first: Controls,
        text: Tensor | None,
        compile: bool,
        split: ViewSplit | None = None,
    ) -> None:
        """`first` is any chunk of the world, for its shapes. `text` is [B, P, tokens, text width]."""
        config, (batch, frames, players) = transformer.config, first.present.shape
        device, kernels = transformer.device, _kernel_attention(transformer, first)
        self._transformer, self._own = transformer, split.own if split else None
        self._attention: AttentionPlanner = kernels or GatheredAttention.plan
        if split:
            self._attention = partial(ViewParallelAttention.plan, split=split, inner=self._attention)
            players = len(split.own)
        self.cache = KVCache(config, first, device, transformer.dtype, self._own, transformer.quantization == "8-bit")
        if text is not None:
            self.cache.set_text(transformer.blocks, *transformer.embed_text(text))
        self.plan: Plan | None = None
        self._latents = torch.zeros(batch, players, config.channels, frames, *config.latent_size, device=device)
        self._timesteps = torch.zeros(batch, players, frames, device=device)
        self._run_block = compiled(Block.forward, fullgraph=not split) if compile else Block.__call__
        # The shorter last block is not worth compiling apart.
        self._commit_block = self._run_block if compile else partial(_up_to_last_keys, transformer)
        self._has_kernels, self._graphs = bool(kernels), _Graphs() if kernels and not split else None
        keep_freed_memory(device)

    @torch.no_grad()
    def begin(self, controls: Controls) -> None:
        self.cache.begin(controls)
        plan = self._transformer.plan(controls, self.cache.controls, self._attention, self._own)
        self.cache.set_buttons(self._transformer.blocks, plan)
        if self._has_kernels:
            from multiplayer_wan.model.backends.rope_kernel import norm_and_rope

            plan = plan._replace(norm_and_rope=norm_and_rope)
        if self.plan and not self._own:  # where views are split, the plan's shapes follow the groups
            copy_into(self.plan, plan)
        else:
            self.plan = plan

    def predict(self, latents: Tensor, timesteps: Tensor, keep: bool = False) -> Tensor:
        """Both broadcast over the batch and players. The result is valid until the next pass."""
        return self._run(self._transformer.forward, self._run_block, latents, timesteps, keep)

    def commit(self, latents: Tensor, timesteps: Tensor | float) -> None:
        """Make the finished chunk part of the past."""
        self._run(self._transformer.run_blocks, self._commit_block, latents, timesteps, keep=True)

    @torch.no_grad()
    def _run(
        self, network: Callable, run_block: BlockRunner, latents: Tensor, timesteps: Tensor | float, keep: bool
    ) -> Any:
        self._latents.copy_(latents)
        self._timesteps[:] = timesteps
        inputs = self._latents, self._timesteps, self.plan, self.cache.contexts
        work = partial(network, *inputs, self.cache.keep if keep else None, run_block)
        return self._graphs.run((network, keep), work) if self._graphs else work()
