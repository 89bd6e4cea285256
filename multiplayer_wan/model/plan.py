"""Turns a pass's controls into the tensors that its blocks read. Done once for all denoising steps of a chunk."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.model.attention import KeysValues
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.mask import Layout, attention_mask, visible
from multiplayer_wan.model.rope import norm_and_rope, picture_angles, rope_table, stream_angles


class Attention(Protocol):
    """A backend's form of the attention mask."""

    def joint(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor: ...
    def along_time(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor: ...


AttentionPlanner = Callable[[np.ndarray, Tensor, Layout], Attention]  # from the mask and the bias along time


class Plan(NamedTuple):
    attention: Attention
    rope: Tensor  # [B, tokens, d / 2, 2]
    hub_seed: Tensor  # [hub tokens]: the row among the local seeds followed by the global ones
    hub_clock: Tensor  # [hub tokens]: the frame of the pass whose timestep the hub takes
    adapted: dict[str, Any]  # tensors, or tuples of them, by adapter
    norm_and_rope: Callable[..., Tensor] = norm_and_rope  # or a kernel that does the same

    def having(self, adapter: str, planned: object) -> "Plan":
        return self._replace(adapted=self.adapted | {adapter: planned})


def plan_pass(
    config: ModelConfig,
    controls: Controls,
    past: Controls,
    own: Controls,
    device: torch.device,
    planner: AttentionPlanner,
) -> Plan:
    """`past` describes the KV cache, slot by slot. `own` is the part of `controls` that this process computes."""
    layout, frames = Layout.of(config, controls, len(past)), controls.frames[0]
    seed, clock = _hub_tokens(config, layout)
    time_bias = to_device(visible(config, frames, np.r_[past.frames[0], frames]), device).float().log()
    attention = planner(attention_mask(config, controls, past), time_bias, layout)
    rope = _joint_rope(config, own, frames[clock], device)
    return Plan(attention, rope, to_device(seed, device), to_device(clock, device), {})


def _hub_tokens(config: ModelConfig, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Each hub token's seed row and clock frame."""
    slots, frames = len(layout.sizes) - layout.players - 1, layout.frames
    slot, local_frame, local_row = np.indices((slots, frames, config.local_hubs)).reshape(3, -1)
    global_frame, global_row = np.indices((frames, config.global_hubs)).reshape(2, -1)
    seed, frame = np.r_[local_row, config.local_hubs + global_row], np.r_[local_frame, global_frame]
    if config.hub_clock == "frame":
        return seed, frame
    # The release lines up all local hubs, then all global ones, and gives each equal part the next frame's clock.
    # Its generation lines up one chunk at a time, and its training the whole clip.
    span = frames if config.hub_clock == "list" else config.chunk
    local_place = (local_frame % span * slots + slot) * config.local_hubs + local_row
    global_place = span * slots * config.local_hubs + global_frame % span * config.global_hubs + global_row
    return seed, frame // span * span + np.r_[local_place, global_place] // max(1, sum(layout.sizes[layout.players :]))


def _joint_rope(config: ModelConfig, controls: Controls, hub_frames: np.ndarray, device: torch.device) -> Tensor:
    codes = controls.codes.swapaxes(1, 2)
    angles = (
        stream_angles(config, np.broadcast_to(controls.frames[:, None], codes.shape), codes),
        picture_angles(config),
        np.pad(stream_angles(config, hub_frames), ((0, 0), (0, 2 * config.space_angles))),
    )
    stream, picture, hubs = (to_device(rope_table(part), device) for part in angles)
    shape = (*codes.shape, len(picture), -1, 2)
    players = torch.cat([stream[:, :, :, None].expand(shape), picture.expand(shape)], -2).flatten(1, 3)
    return torch.cat([players, hubs.expand(len(codes), -1, -1, -1)], 1)
