"""What a world remembers between chunks, in tensors that are allocated once."""

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.model.attention import KeysValues
from multiplayer_wan.model.block import Block, Context, History
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.plan import Plan, plan_pass
from multiplayer_wan.model.rotation import rotate, stream_angles, turns
from multiplayer_wan.model.rule import Layout
from multiplayer_wan.model.transformer import Transformer


class Cache:
    """A ring of the frames before the current chunk, and the text and button keys.

    Denoising only reads it. For each chunk: `begin`, any number of passes, one pass that calls `keep`, then `advance`.
    """

    def __init__(self, transformer: Transformer, first: Controls, text: Tensor | None) -> None:
        """`first` is any chunk of the world, for its shapes. `text` is [B, P, tokens, text width]."""
        config = transformer.config
        self._transformer = transformer
        self._slots = max(config.window - 1, config.chunk)
        self._layout = Layout.of(config, first, self._slots)
        self._past = first.unseen(self._slots)
        self._current = first
        self._frame_slots = torch.zeros(config.chunk, dtype=torch.long, device=transformer.device)
        self._token_slots = self._frame_slots.new_zeros(config.chunk * sum(self._layout.sizes))
        tokens, bias = transformer.embed_text(text)
        self.contexts = [
            Context(
                text=None if tokens is None else block.keys_of(block.cross_attn, tokens),
                text_bias=bias,
                buttons=None,
                history=self._empty_history(block, len(first.frames)),
            )
            for block in transformer.blocks
        ]

    def begin(self, controls: Controls) -> Plan:
        """Plan the next chunk and work out its button keys."""
        transformer = self._transformer
        self._follow_codes(controls.codes[:, :1])
        self._current = controls
        plan = plan_pass(transformer.config, controls, self._past, transformer.device, transformer.dtype)
        tokens = transformer.embed_buttons(plan)
        for layer, block in enumerate(transformer.blocks):
            if block.has_buttons:
                keys, context = block.keys_of(block.action_cross_attn, tokens), self.contexts[layer]
                if context.buttons is None:
                    self.contexts[layer] = context._replace(buttons=keys)
                else:
                    torch._foreach_copy_(list(context.buttons), list(keys))

        slots, sizes = controls.frames[0] % self._slots, np.array(self._layout.sizes)
        starts = self._slots * (sizes.cumsum() - sizes)
        places = [start + slots[:, None] * size + np.arange(size) for start, size in zip(starts, sizes, strict=True)]
        self._frame_slots.copy_(torch.from_numpy(slots))
        self._token_slots.copy_(torch.from_numpy(np.concatenate(places, axis=None)))
        return plan

    def keep(self, layer: int, fresh: History) -> None:
        """Write a block's keys and values over the oldest frames."""
        places = (self._token_slots, self._frame_slots)
        for ring, entries, place in zip(self._history(layer), fresh, places, strict=True):
            for old, new in zip(ring or (), entries or (), strict=True):
                old.index_copy_(1, place, new)

    def advance(self) -> None:
        order = np.arange(self._slots)
        order[self._current.frames[0] % self._slots] = self._slots + np.arange(len(self._current))
        self._past = Controls.join([self._past, self._current], axis=1)[order]

    def _history(self, layer: int) -> History:
        history = self.contexts[layer].history
        assert history is not None
        return history

    def _empty_history(self, block: Block, batch: int) -> History:
        transformer, layout = self._transformer, self._layout
        heads, d = transformer.config.heads, transformer.config.head_dim

        def ring(*shape: int) -> KeysValues:
            return KeysValues(*(torch.zeros(shape, device=transformer.device, dtype=transformer.dtype) for _ in "kv"))

        axes = ring(batch * layout.players, self._slots, layout.sizes[0] * heads, d) if block.has_axes else None
        return History(ring(batch, self._slots * sum(layout.sizes), heads, d), axes)

    def _follow_codes(self, codes: np.ndarray) -> None:
        """Turn the cached keys of a player whose code has changed, so that its past still looks like its own."""
        config, span = self._transformer.config, self._slots * self._layout.sizes[0]
        old = self._current.codes[:, 0]
        for sample, player in np.argwhere(old != codes[:, 0]):
            before, after = stream_angles(
                config, np.zeros(2), np.array([old[sample, player], codes[sample, 0, player]])
            )
            turn = turns(np.pad(after - before, (0, 2 * config.space_angles))).to(self._transformer.device)
            for layer in range(config.layers):
                keys = self._history(layer).joint.keys[sample, player * span : (player + 1) * span]
                keys.copy_(rotate(keys, turn))
