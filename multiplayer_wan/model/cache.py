"""All that the passes of one generated world need not compute twice: the past, and the text and button keys."""

from torch import Tensor

from multiplayer_wan.model.block import Context
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.plan import AttentionPlanner, Plan
from multiplayer_wan.model.kv_cache import Ring
from multiplayer_wan.model.transformer import Transformer


class Cache:
    def __init__(
        self,
        transformer: Transformer,
        first: Controls,
        text: Tensor | None,
        attention: AttentionPlanner,
        own: range | None = None,
    ) -> None:
        """`first` is any chunk of the world, for its shapes. `text` is [B, P, tokens, text width]."""
        self._transformer, self._attention, self._own = transformer, attention, own
        packed = transformer.memory == "8-bit"
        self.ring = Ring(transformer.config, first, transformer.device, transformer.dtype, own, packed)
        tokens, bias = transformer.embed_text(text)
        self.contexts = [
            Context(None if tokens is None else block.keys_of(block.cross_attn, tokens), bias, None, history)
            for block, history in zip(transformer.blocks, self.ring.histories, strict=True)
        ]

    def begin(self, controls: Controls) -> Plan:
        """Plan the next chunk, and write its button keys over the last one's."""
        transformer = self._transformer
        self.ring.begin(controls)
        plan = transformer.plan(controls, self.ring.controls, self._attention, self._own)
        tokens = transformer.embed_buttons(plan)
        for layer, (block, context) in enumerate(zip(transformer.blocks, self.contexts, strict=True)):
            if not block.has_buttons:
                continue
            keys = block.keys_of(block.action_cross_attn, tokens)
            if context.buttons is None:
                self.contexts[layer] = context._replace(buttons=keys)
            else:
                for old, new in zip(context.buttons, keys, strict=True):
                    old.copy_(new)
        return plan
