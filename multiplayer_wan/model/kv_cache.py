"""The keys and values of past frames, in tensors that are allocated once."""

from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from multiplayer_wan.model.backends.gathered import KeysValues
from multiplayer_wan.model.block import History
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.backends.quantize import Packed, unpacked
from multiplayer_wan.model.rope import apply_rope, stream_angles, turns
from multiplayer_wan.model.mask import Layout, visible


def cache_slots(config: ModelConfig, pass_frames: int) -> int:
    return max(config.window - 1, pass_frames) + config.older_frames


def _in_words(x: Tensor) -> Tensor:
    """A GPU copies by index one element to a thread, so wider elements go faster."""
    return x.contiguous().view(torch.int64) if x.is_cuda and x.shape[-1] * x.itemsize % 8 == 0 else x


class Ring:
    """Passes only read it. For each stretch of frames: `begin`, then `keep` for every layer, then `advance`."""

    def __init__(
        self,
        config: ModelConfig,
        first: Controls,
        device: torch.device,
        dtype: torch.dtype,
        own: range | None = None,
        packed: bool = False,
    ) -> None:
        """`first` gives the shape of every stretch. It holds its `own` views, by default all; in 8 bits if `packed`."""
        slots, batch = cache_slots(config, len(first)), len(first.frames)
        self._config, self._current = config, first
        self._own, self._packed = own or range(first.present.shape[2]), packed
        self._layout = layout = Layout.of(config, first.of_views(self._own), slots)
        self._frame_slots = torch.zeros(len(first), dtype=torch.long, device=device)
        self._token_slots = self._frame_slots.new_zeros(len(first) * sum(layout.sizes))
        self.controls = first.unseen(slots)  # of the frame in each slot

        def blank(*shape: int) -> Any:
            levels = torch.zeros(*shape, config.head_dim, device=device, dtype=torch.int8 if packed else dtype)
            return Packed(levels, torch.zeros(*shape, 1, device=device, dtype=dtype)) if packed else levels

        def zeros(*shape: int) -> KeysValues:
            return KeysValues(blank(*shape), blank(*shape))

        self.histories = [
            History(
                joint=zeros(batch, slots * sum(layout.sizes), config.heads),
                axes=zeros(batch * layout.players, slots, layout.sizes[0] * config.heads)
                if config.axes and config.has_actions(layer)
                else None,
            )
            for layer in range(config.layers)
        ]

    def begin(self, controls: Controls) -> None:
        """Choose the slots that these frames will take: the oldest of those that no later frame can see."""
        self._follow_codes(controls.codes[:, 0, self._own])
        held = self.controls.frames[0]
        still_needed = visible(self._config, controls.frames[0, -1:] + 1, held)[0]
        self._current, self._slots = controls, np.lexsort((held, still_needed))[: len(controls)]
        sizes = np.array(self._layout.sizes)
        starts = len(held) * (sizes.cumsum() - sizes)
        places = [start + self._slots[:, None] * n + np.arange(n) for start, n in zip(starts, sizes, strict=True)]
        self._frame_slots.copy_(to_device(self._slots, self._frame_slots.device))
        self._token_slots.copy_(to_device(np.concatenate(places, axis=None), self._token_slots.device))

    @torch.no_grad()
    def keep(self, layer: int, fresh: History) -> None:
        """Of a pass that went on past the stretch, only the stretch is kept."""
        count, sizes = len(self._frame_slots), np.array(self._layout.sizes)
        if (frames := fresh.joint.keys.shape[1] // sizes.sum()) > count:
            runs = np.arange(len(sizes) * frames) % frames < count
            tokens = to_device(np.flatnonzero(runs.repeat(sizes.repeat(frames))), self._frame_slots.device)
            joint = KeysValues(*(part.index_select(1, tokens) for part in fresh.joint))
            fresh = History(joint, fresh.axes and KeysValues(*(part[:, :count] for part in fresh.axes)))
        places = (self._token_slots, self._frame_slots)
        for ring, entries, place in zip(self.histories[layer], fresh, places, strict=True):
            for old, new in zip(ring or (), entries or (), strict=True):
                for whole, part in zip(tree_leaves(old), self._stored(new), strict=True):
                    _in_words(whole).index_copy_(1, place, _in_words(part))

    def advance(self) -> None:
        order = np.arange(len(self.controls))
        order[self._slots] = len(self.controls) + np.arange(len(self._current))
        self.controls = Controls.join([self.controls, self._current], axis=1)[order]

    def _follow_codes(self, codes: np.ndarray) -> None:
        """Turn the keys of a player whose code has changed, so that its past still looks like its own."""
        config, span = self._config, len(self.controls) * self._layout.sizes[0]
        old = self._current.codes[:, 0, self._own]
        for sample, player in np.argwhere(old != codes):
            before, after = stream_angles(config, np.zeros(2), np.array([old[sample, player], codes[sample, player]]))
            turn = to_device(rope_table(np.pad(after - before, (0, 2 * config.space_angles))), self._frame_slots.device)
            for history in self.histories:
                keys = tree_map(itemgetter((sample, slice(player * span, (player + 1) * span))), history.joint.keys)
                for whole, part in zip(tree_leaves(keys), self._stored(apply_rope(unpacked(keys), turn)), strict=True):
                    whole.copy_(part)

    def _stored(self, x: Tensor) -> tuple[Tensor, ...]:
        return Packed.of(x) if self._packed else (x,)
