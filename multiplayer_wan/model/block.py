"""One transformer block: Wan's own modules, with the camera and action adapters between them.

Player tokens are [B, P, F, L, D] and hub tokens [B, hub tokens, D]. Module names are those of the published weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from diffsynth.models.wan_video_dit import DiTBlock, modulate
from torch import Tensor

from multiplayer_wan.model.adapters import adapters_of
from multiplayer_wan.model.adapters.actions import ActionAdapter, attend_to_axes
from multiplayer_wan.model.adapters.camera import camera_terms
from multiplayer_wan.model.attention import EPS, KeysValues, cross_attend, split_heads
from multiplayer_wan.model.backends.fused import activated
from multiplayer_wan.model.backends.quantize import unpacked
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.kv_cache import Context, LayerKV
from multiplayer_wan.model.plan import Plan


class Modulation(NamedTuple):
    players: Tensor  # [B, P, F, 1, 6, D]
    hubs: Tensor  # [B, hub tokens, 3, D]: hubs need only the joint attention's shift, scale and gate


def _readable(past: KeysValues | None) -> KeysValues | None:
    """An 8-bit cache is widened one attention at a time."""
    return None if past is None else KeysValues(unpacked(past.keys), unpacked(past.values))


class Block(DiTBlock):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(False, config.dim, config.heads, config.ffn_dim, EPS)
        self.has_text = config.text_dim > 0
        self.has_camera = self.has_axes = self.has_buttons = False
        for adapter in adapters_of(config):
            adapter.extend_block(config, self, layer)
        if not self.has_text:
            del self.cross_attn
        if not (self.has_text or self.has_buttons):
            del self.norm3

    def forward(
        self, x: Tensor, hubs: Tensor, modulation: Modulation, plan: Plan, context: Context
    ) -> tuple[Tensor, Tensor, LayerKV]:
        """Returns the new tokens, and this pass's keys and values for the caller to cache or drop."""
        past_joint, past_axes = context.past or (None, None)
        *_, gate1, shift2, scale2, gate2 = (self.modulation + modulation.players).to(x.dtype).unbind(-2)
        hub_gate = (self.modulation[:, 2] + modulation.hubs[..., 2, :]).to(x.dtype)

        queries, joint = self._joint(x, hubs, modulation, plan)
        update = self.self_attn.o(plan.attention.joint(queries(), joint, _readable(past_joint)).flatten(-2))
        views, hub_update = update.split([update.shape[1] - hubs.shape[1], hubs.shape[1]], 1)
        x, hubs = x + gate1 * views.unflatten(1, x.shape[1:4]), hubs + hub_gate * hub_update

        axes = None
        if self.has_text:
            x = x + cross_attend(self.cross_attn, self.norm3(x), context.text, context.text_bias)
        if self.has_axes:
            update, axes = attend_to_axes(self, modulate(self.norm2(x), shift2, scale2), plan, _readable(past_axes))
            x = x + update
        if self.has_buttons:
            actions = plan.adapted[ActionAdapter.name]
            buttons = context.buttons or actions.buttons
            x = x + cross_attend(self.action_cross_attn, self.norm3(x), buttons, actions.button_bias)
        up, gelu, down = self.ffn
        x = x + gate2 * down(activated(up, gelu, modulate(self.norm2(x), shift2, scale2)))
        return x, hubs, LayerKV(joint, axes)

    def keys_only(
        self, x: Tensor, hubs: Tensor, modulation: Modulation, plan: Plan, context: Context
    ) -> tuple[Tensor, Tensor, LayerKV]:
        """In place of `forward` where its tokens would not be read, as at the last block of a commit."""
        if self.has_axes:  # those keys come from most of the block
            return self(x, hubs, modulation, plan, context)
        return x, hubs, LayerKV(self._joint(x, hubs, modulation, plan)[1], None)

    def _joint(
        self, x: Tensor, hubs: Tensor, modulation: Modulation, plan: Plan
    ) -> tuple[Callable[[], Tensor], KeysValues]:
        """The joint attention's queries, on demand, and its keys and values: all views' tokens, then the hubs'."""

        def modulated(tokens: Tensor, terms: Tensor) -> Tensor:
            return modulate(self.norm1(tokens), *(self.modulation[:, :2] + terms[..., :2, :]).to(x.dtype).unbind(-2))

        tokens = torch.cat([modulated(x, modulation.players).flatten(1, 3), modulated(hubs, modulation.hubs)], 1)
        attention, view_tokens = self.self_attn, x.shape[3]
        to_queries, to_keys = camera_terms(self, plan) if self.has_camera else (None, None)
        keys = plan.norm_and_rope(attention.k(tokens), attention.norm_k, plan.rope, to_keys, view_tokens)
        return (
            lambda: plan.norm_and_rope(attention.q(tokens), attention.norm_q, plan.rope, to_queries, view_tokens),
            KeysValues(keys, split_heads(attention.v(tokens), self.num_heads)),
        )


BlockRunner = Callable[[Block, Tensor, Tensor, Modulation, Plan, Context], tuple[Tensor, Tensor, LayerKV]]
