"""One transformer block: Wan's own modules with the adapters around them.

Player tokens are [B, P, F, L, D] and hub tokens [B, hub tokens, D]. Module names are those of the published weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from diffsynth.models.wan_video_dit import CrossAttention, DiTBlock, SelfAttention, modulate
from torch import Tensor, nn

from multiplayer_wan.model.backends.gathered import KeysValues, attend
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.backends.quantize import unpacked
from multiplayer_wan.model.backends.fused import activated
from multiplayer_wan.model.plan import Plan

EPS = 1e-6
CAMERA_DIM = 12


class History(NamedTuple):
    """A block's keys and values that later chunks read."""

    joint: KeysValues  # [B, tokens, heads, d]
    axes: KeysValues | None  # [B * P, frames, L * heads, d]


class Context(NamedTuple):
    """What a block reads besides the pass's own tokens. Text and buttons are tokens, or their keys if cached."""

    text: Tensor | KeysValues | None
    text_bias: Tensor | None
    buttons: Tensor | KeysValues | None
    history: History | None


class Modulation(NamedTuple):
    players: Tensor  # [B, P, F, 1, 6, D]
    hubs: Tensor  # [B, hub tokens, 3, D]: hubs need only the joint attention's shift, scale and gate


class _JointInputs(NamedTuple):
    tokens: Tensor  # [B, players' tokens then hubs', D]
    camera: Tensor | None  # [B, P * F, 12]
    view_tokens: int


def _readable(past: KeysValues | None) -> KeysValues | None:
    """An 8-bit cache is widened one attention at a time."""
    return None if past is None else KeysValues(unpacked(past.keys), unpacked(past.values))


class Block(DiTBlock):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(False, config.dim, config.heads, config.ffn_dim, EPS)
        dim, has_actions = config.dim, config.has_actions(layer)
        self.has_camera = config.camera != "none"
        self.has_text = config.text_dim > 0
        self.has_axes = has_actions and config.axes > 0
        self.has_buttons = has_actions and config.buttons > 0
        if not self.has_text:
            del self.cross_attn
        if not (self.has_text or self.has_buttons):
            del self.norm3
        if self.has_camera:
            self.self_attn.cam_q = nn.Linear(CAMERA_DIM, dim, bias=False)
            self.self_attn.cam_k = nn.Linear(CAMERA_DIM, dim, bias=False)
            self.camera_dropout = nn.Dropout(0.0)
        if self.has_axes:
            wide = dim + config.action_rows * config.axes
            self.action_mlp = nn.Sequential(
                nn.LayerNorm(wide), nn.Linear(wide, wide), nn.GELU(), nn.Linear(wide, dim), nn.LayerNorm(dim)
            )
            self.action_temporal_attn = SelfAttention(dim, config.heads, EPS)
        if self.has_buttons:
            self.action_cross_attn = CrossAttention(dim, config.heads, EPS)

    def forward(
        self, x: Tensor, hubs: Tensor, modulation: Modulation, plan: Plan, context: Context
    ) -> tuple[Tensor, Tensor, History]:
        """Returns the new tokens, and this pass's keys and values for the caller to cache or drop."""
        past_joint, past_axes = context.history or (None, None)
        *_, gate1, shift2, scale2, gate2 = (self.modulation + modulation.players).to(x.dtype).unbind(-2)
        hub_gate = (self.modulation[:, 2] + modulation.hubs[..., 2, :]).to(x.dtype)

        inputs = self._joint_inputs(x, hubs, modulation, plan)
        q, joint = self._turned("q", inputs, plan), self._joint_keys(inputs, plan)
        update = self.self_attn.o(plan.attention.joint(q, joint, _readable(past_joint)).flatten(-2))
        views, hub_update = update.split([update.shape[1] - hubs.shape[1], hubs.shape[1]], 1)
        x, hubs = x + gate1 * views.unflatten(1, x.shape[1:4]), hubs + hub_gate * hub_update

        axes = None
        if self.has_text:
            x = x + self._read(self.cross_attn, x, context.text, context.text_bias)
        if self.has_axes:
            update, axes = self._axes(modulate(self.norm2(x), shift2, scale2), plan, past_axes)
            x = x + update
        if self.has_buttons:
            x = x + self._read(self.action_cross_attn, x, context.buttons, plan.buttons.bias)
        x = x + gate2 * self._feed_forward(modulate(self.norm2(x), shift2, scale2))
        return x, hubs, History(joint, axes)

    def keys_only(
        self, x: Tensor, hubs: Tensor, modulation: Modulation, plan: Plan, context: Context
    ) -> tuple[Tensor, Tensor, History]:
        """In place of `forward` where its tokens would not be read, as at the last block of a commit."""
        if self.has_axes:  # those keys come from most of the block
            return self(x, hubs, modulation, plan, context)
        return x, hubs, History(self._joint_keys(self._joint_inputs(x, hubs, modulation, plan), plan), None)

    def keys_of(self, attention: CrossAttention, tokens: Tensor) -> KeysValues:
        """Keys and values of text or button tokens [lists, tokens, D]."""
        values = attention.v(tokens)
        return KeysValues(self._heads(attention.norm_k(attention.k(tokens)), values.dtype), self._heads(values))

    def _feed_forward(self, x: Tensor) -> Tensor:
        up, gelu, down = self.ffn
        return down(activated(up, gelu, x))

    def _heads(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return x.unflatten(-1, (self.num_heads, -1)).to(dtype or x.dtype)

    def _joint_inputs(self, x: Tensor, hubs: Tensor, modulation: Modulation, plan: Plan) -> _JointInputs:
        def modulated(tokens: Tensor, terms: Tensor) -> Tensor:
            return modulate(self.norm1(tokens), *(self.modulation[:, :2] + terms[..., :2, :]).to(x.dtype).unbind(-2))

        tokens = torch.cat([modulated(x, modulation.players).flatten(1, 3), modulated(hubs, modulation.hubs)], 1)
        camera = self.camera_dropout(plan.camera).flatten(1, 3) if self.has_camera else None
        return _JointInputs(tokens, camera, x.shape[3])

    def _joint_keys(self, inputs: _JointInputs, plan: Plan) -> KeysValues:
        return KeysValues(self._turned("k", inputs, plan), self._heads(self.self_attn.v(inputs.tokens)))

    def _turned(self, kind: str, inputs: _JointInputs, plan: Plan) -> Tensor:
        """The joint attention's queries or keys, with each view's camera."""
        attention, (tokens, camera, view_tokens) = self.self_attn, inputs
        added = None if camera is None else getattr(attention, f"cam_{kind}")(camera)
        projected, norm = getattr(attention, kind)(tokens), getattr(attention, f"norm_{kind}")
        return plan.norm_and_rope(projected, norm, plan.rope, added, view_tokens)

    def _read(
        self, attention: CrossAttention, x: Tensor, source: Tensor | KeysValues | None, bias: Tensor | None
    ) -> Tensor:
        """Cross-attention: each view, or each chunk of a view, reads its own list of text or button tokens."""
        assert source is not None and bias is not None
        k, v = self.keys_of(attention, source) if isinstance(source, Tensor) else source
        q = self._heads(attention.norm_q(attention.q(self.norm3(x))), v.dtype)
        return attention.o(attend(q.reshape(len(k), -1, *q.shape[-2:]), k, v, bias).reshape(x.shape))

    def _axes(self, x: Tensor, plan: Plan, past: KeysValues | None) -> tuple[Tensor, KeysValues]:
        attention = self.action_temporal_attn
        tokens = self.action_mlp(torch.cat([x, plan.axes.expand(*x.shape[:-1], -1)], -1)).flatten(0, 1)
        v = self._heads(attention.v(tokens))
        q = plan.norm_and_rope(attention.q(tokens), attention.norm_q, plan.time_turn)
        k = plan.norm_and_rope(attention.k(tokens), attention.norm_k, plan.time_turn)
        fresh = KeysValues(k.flatten(2, 3), v.flatten(2, 3))
        return attention.o(plan.attention.along_time(q.flatten(2, 3), fresh, _readable(past)).reshape(x.shape)), fresh


BlockRunner = Callable[[Block, Tensor, Tensor, Modulation, Plan, Context], tuple[Tensor, Tensor, History]]
