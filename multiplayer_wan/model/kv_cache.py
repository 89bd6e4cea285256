"""The KV cache: the keys and values of past frames, of the text and of the buttons, in tensors allocated once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.model.adapters.actions import ActionAdapter
from multiplayer_wan.model.attention import KeysValues, keys_of
from multiplayer_wan.model.backends.quantize import Packed, unpacked
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.mask import Layout, visible
from multiplayer_wan.model.plan import Plan
from multiplayer_wan.model.rope import apply_rope, rope_table, stream_angles


class LayerKV(NamedTuple):
    """A block's keys and values that later chunks read."""

    joint: KeysValues  # [B, tokens, heads, d]
    axes: KeysValues | None  # [B * P, frames, L * heads, d]


class Context(NamedTuple):
    """What a block reads besides the pass's own tokens."""

    past: LayerKV | None = None
    text: Tensor | KeysValues | None = None  # tokens, or their keys if cached
    text_bias: Tensor | None = None
    buttons: KeysValues | None = None  # if cached


def tensors_in(tree: object) -> Iterator[Tensor]:
    """Of nested tuples, lists and dictionaries, in order."""
    if isinstance(tree, Tensor):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, tuple | list) else ():
        yield from tensors_in(branch)


def copy_into(old: object, new: object) -> None:
    """Keeps the addresses, as a CUDA graph needs."""
    for target, source in zip(tensors_in(old), tensors_in(new), strict=True):
        target.copy_(source)


def cache_slots(config: ModelConfig, pass_frames: int) -> int:
    return max(config.window - 1, pass_frames) + config.older_frames


def _in_words(x: Tensor) -> Tensor:
    """A GPU copies by index one element to a thread, so wider elements go faster."""
    return x.contiguous().view(torch.int64) if x.is_cuda and x.shape[-1] * x.itemsize % 8 == 0 else x


class KVCache:
    """A ring of frames. For each stretch of frames: `begin`, then passes, of which one calls `keep` for every layer."""

    def __init__(
        self,
        config: ModelConfig,
        first: Controls,
        device: torch.device,
        dtype: torch.dtype,
        own: range | None = None,
        packed: bool = False,
        training: bool = False,
    ) -> None:
        """`first` gives the shape of every stretch. It holds its `own` views, by default all; in 8 bits if `packed`.

        In `training`, what is kept waits for the next `begin`, because a backward pass may read the cache again.
        """
        slots, batch = cache_slots(config, len(first)), len(first.frames)
        self._config, self._packed, self._training = config, packed, training
        self._own = own or range(first.present.shape[2])
        self._layout = layout = Layout.of(config, first.of_views(self._own), slots)
        self._frame_slots = torch.zeros(len(first), dtype=torch.long, device=device)
        self._token_slots = self._frame_slots.new_zeros(len(first) * sum(layout.sizes))
        self._current: Controls | None = None
        self._slots = np.zeros(0, int)  # of the current stretch
        self._waiting: dict[int, list[Tensor]] = {}
        self.controls = first.unseen(slots)  # of the frame in each slot

        def blank(*shape: int) -> Any:
            values = torch.zeros(*shape, config.head_dim, device=device, dtype=torch.int8 if packed else dtype)
            return Packed(values, torch.zeros(*shape, 1, device=device, dtype=dtype)) if packed else values

        def zeros(*shape: int) -> KeysValues:
            return KeysValues(blank(*shape), blank(*shape))

        self.layers = [
            LayerKV(
                joint=zeros(batch, slots * sum(layout.sizes), config.heads),
                axes=zeros(batch * layout.players, slots, layout.sizes[0] * config.heads)
                if config.axes and config.has_actions(layer)
                else None,
            )
            for layer in range(config.layers)
        ]
        self.contexts = [Context(past) for past in self.layers]

    def set_text(self, blocks: Any, tokens: Tensor, bias: Tensor) -> None:
        self.contexts = [
            context._replace(text=keys_of(block.cross_attn, tokens), text_bias=bias)
            for block, context in zip(blocks, self.contexts, strict=True)
        ]

    def set_buttons(self, blocks: Any, plan: Plan) -> None:
        """Writes a chunk's button keys over the last one's."""
        for layer, (block, context) in enumerate(zip(blocks, self.contexts, strict=True)):
            if block.has_buttons:
                keys = keys_of(block.action_cross_attn, plan.adapted[ActionAdapter.name].buttons)
                if context.buttons:
                    copy_into(context.buttons, keys)
                else:
                    self.contexts[layer] = context._replace(buttons=keys)

    def begin(self, controls: Controls) -> None:
        """Makes the last stretch the past, and gives this one the oldest slots of those that no later frame can see."""
        if self._current:
            while self._waiting:
                self._write(*self._waiting.popitem())
            order = np.arange(len(self.controls))
            order[self._slots] = len(self.controls) + np.arange(len(self._current))
            self.controls = Controls.join([self.controls, self._current], axis=1)[order]
            self._follow_codes(*(one.codes[:, 0, self._own] for one in (self._current, controls)))
        held, sizes = self.controls.frames[0], np.array(self._layout.sizes)
        still_needed = visible(self._config, controls.frames[0, -1:] + 1, held)[0]
        self._current, self._slots = controls, np.lexsort((held, still_needed))[: len(controls)]
        starts = len(held) * (sizes.cumsum() - sizes)
        places = [start + self._slots[:, None] * n + np.arange(n) for start, n in zip(starts, sizes, strict=True)]
        self._frame_slots.copy_(to_device(self._slots, self._frame_slots.device))
        self._token_slots.copy_(to_device(np.concatenate(places, axis=None), self._token_slots.device))

    def keep(self, layer: int, fresh: LayerKV) -> None:
        """Of a pass that went on past the stretch, only the stretch is kept."""
        count, sizes = len(self._frame_slots), np.array(self._layout.sizes)
        joint, axes = ([part.detach() for part in pair or ()] for pair in fresh)
        if (frames := joint[0].shape[1] // sizes.sum()) > count:
            is_kept = (np.arange(len(sizes) * frames) % frames < count).repeat(sizes.repeat(frames))
            tokens = to_device(np.flatnonzero(is_kept), self._frame_slots.device)
            joint, axes = [part.index_select(1, tokens) for part in joint], [part[:, :count] for part in axes]
        if self._training:
            self._waiting[layer] = joint + axes
        else:
            self._write(layer, joint + axes)

    def _write(self, layer: int, fresh: list[Tensor]) -> None:
        joint, axes = self.layers[layer]
        slots = [self._token_slots] * 2 + [self._frame_slots] * 2
        for old, new, place in zip((*joint, *(axes or ())), fresh, slots, strict=False):
            for whole, part in zip(tensors_in(old), self._stored(new), strict=True):
                _in_words(whole).index_copy_(1, place, _in_words(part))

    def _follow_codes(self, old: np.ndarray, new: np.ndarray) -> None:
        """Rotates the keys of a player whose code has changed, so that its past still looks like its own."""
        config, span = self._config, len(self.controls) * self._layout.sizes[0]
        for sample, player in np.argwhere(old != new):
            before, after = stream_angles(config, np.zeros(2), np.array([old[sample, player], new[sample, player]]))
            rope = to_device(rope_table(np.pad(after - before, (0, 2 * config.space_angles))), self._frame_slots.device)
            for layer in self.layers:
                parts = tuple(
                    part[sample, player * span : (player + 1) * span] for part in tensors_in(layer.joint.keys)
                )
                copy_into(parts, self._stored(apply_rope(unpacked(Packed(*parts) if self._packed else parts[0]), rope)))

    def _stored(self, x: Tensor) -> tuple[Tensor, ...]:
        return Packed.of(x) if self._packed else (x,)
