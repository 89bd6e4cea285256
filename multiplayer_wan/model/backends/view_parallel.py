"""One world's views, shared out over the processes of torch.distributed.

A view's past never leaves its process. In each layer, processes send each other only the present keys and values of
group-mates, and what the hubs, which all of them hold, have read of their own views.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from multiplayer_wan.errors import InputError
from multiplayer_wan.model.attention import KeysValues
from multiplayer_wan.model.device import choose_device, to_device
from multiplayer_wan.model.mask import Layout, run_of_token
from multiplayer_wan.model.plan import Attention, AttentionPlanner


@contextmanager
def joined_processes(device_name: str | None) -> Iterator[tuple[torch.device, bool]]:
    """This process's device, and whether torchrun started others beside it."""
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device, False
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := choose_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    dist.init_process_group(dist.get_default_backend_for_device(device))
    try:
        yield device, True
    finally:
        dist.destroy_process_group()


class ViewSplit(NamedTuple):
    views: tuple[range, ...]  # of each process
    rank: int

    @classmethod
    def of(cls, views: int) -> Self:
        if not dist.is_initialized():
            raise InputError("sharing views needs a process group: start with torchrun, and call init_process_group")
        processes = dist.get_world_size()
        if views < processes:
            raise InputError(f"{views} views cannot be shared out over {processes} processes; start fewer")
        ends = [views * rank // processes for rank in range(processes + 1)]
        return cls(tuple(map(range, ends, ends[1:])), dist.get_rank())

    @property
    def own(self) -> range:
        return self.views[self.rank]

    def gathered(self, own: Tensor) -> Tensor:
        """Everybody's views, along the first axis."""
        parts = [own if views is self.own else own.new_empty(len(views), *own.shape[1:]) for views in self.views]
        for rank, part in enumerate(parts):
            dist.broadcast(part, rank)
        return torch.cat(parts)


@dataclass(frozen=True)
class ViewParallelAttention:
    """Forward only."""

    of_views: Attention  # its keys end with the remote views'
    hub_bias: Tensor  # [B, 1, hub tokens, keys]: 0 at the keys that hubs read in this process
    view_tokens: int
    sending: Tensor  # own views, in the order of the processes that read them
    send_counts: list[int]
    receive_counts: list[int]

    @classmethod
    def plan(
        cls, mask: np.ndarray, time_bias: Tensor, layout: Layout, split: ViewSplit, inner: AttentionPlanner
    ) -> Self:
        """`mask` and `layout` are the whole world's."""
        streams, players, frames, own = len(layout.sizes), layout.players, layout.frames, split.own
        past_runs = streams * layout.past_frames
        reads = mask[..., past_runs:].reshape(-1, streams, frames, streams, frames).max((0, 2, 4))

        def wanted(readers: range, views: range) -> list[int]:
            return [view for view in views if view not in readers and reads[readers, view].any()]

        def runs(chosen: list[int], count: int) -> np.ndarray:
            return (np.array(chosen)[:, None] * count + np.arange(count)).ravel()

        sending, receiving = ([wanted(*(views, own)[::way]) for views in split.views] for way in (1, -1))
        remote_views, held = [view for views in receiving for view in views], [*own, *range(players, streams)]
        keys = np.concatenate([runs(held, layout.past_frames), past_runs + runs(held + remote_views, frames)])
        mask = mask[:, runs(held, frames)][..., keys]
        local = replace(layout, sizes=tuple(layout.sizes[stream] for stream in held), players=len(own))

        # Every process holds the hubs' keys, so only the first counts them.
        counted = np.arange(len(held)) < (len(own) if split.rank else len(held))
        counted = np.concatenate([counted.repeat(layout.past_frames), counted.repeat(frames)])
        view_runs, device = len(own) * frames, time_bias.device
        hub_mask = (mask[:, view_runs:, : len(counted)] & counted)[:, run_of_token(local.query_sizes[view_runs:])]
        hub_bias = (
            to_device(hub_mask, device).index_select(2, to_device(run_of_token(local.key_sizes), device)).float().log()
        )
        mask[:, view_runs:] = np.eye(mask.shape[1] - view_runs, len(keys), len(counted) - mask.shape[1] + view_runs)
        return cls(
            inner(mask, time_bias, replace(local, remote_views=len(remote_views))),
            hub_bias[:, None],
            layout.sizes[0] * frames,
            to_device(np.array([view - own.start for views in sending for view in views], int), device),
            [*map(len, sending)],
            [*map(len, receiving)],
        )

    @torch.compiler.disable
    def joint(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        assert past is not None
        first_hub = q.shape[1] - self.hub_bias.shape[2]
        views = torch.stack(
            [part[:, :first_hub].unflatten(1, (-1, self.view_tokens)).movedim(1, 0) for part in fresh], 1
        )
        remote_views = views.new_empty(sum(self.receive_counts), *views.shape[1:])
        arrival = dist.all_to_all_single(
            remote_views, views[self.sending], self.receive_counts, self.send_counts, async_op=True
        )
        hubs = self._hubs(q[:, first_hub:], fresh, past)
        assert arrival
        arrival.wait()
        visiting = remote_views.permute(1, 2, 0, 3, 4, 5).flatten(2, 3)
        out = self.of_views.joint(
            q, KeysValues(*(torch.cat(pair, 1) for pair in zip(fresh, visiting, strict=True))), past
        )
        out[:, first_hub:] = hubs
        return out

    def along_time(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        return self.of_views.along_time(q, fresh, past)

    def _hubs(self, q: Tensor, fresh: KeysValues, past: KeysValues) -> Tensor:
        """Each process attends over its own keys. The results are merged by the softmax mass that each found."""
        logits = torch.cat([torch.einsum("bqhd,bkhd->bhqk", q, source.keys) for source in (past, fresh)], -1)
        logits = torch.add(self.hub_bias, logits, alpha=q.shape[-1] ** -0.5)
        mass = logits.logsumexp(-1, keepdim=True).clamp(min=-1e30)  # finite, where a hub reads nothing here
        weights = (logits - mass).exp().to(q.dtype).split([past.keys.shape[1], fresh.keys.shape[1]], -1)
        older, newer = (w @ source.values.transpose(1, 2) for w, source in zip(weights, (past, fresh), strict=True))
        mine = torch.cat([older.float() + newer, mass], -1)
        found = [torch.empty_like(mine) for _ in self.send_counts]
        dist.all_gather(found, mine)
        out, mass = torch.stack(found).split([q.shape[-1], 1], -1)
        return (out * mass.softmax(0)).sum(0).transpose(1, 2).to(q.dtype)
