"""Turns a pass's controls into the tensors that its blocks read. Done once for all steps of a chunk.

C is the chunks of the pass, L the tokens of a view, R the button keys of a chunk; other letters are as in `controls`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.model.backends.gathered import KeysValues
from multiplayer_wan.model.adapters.bodies import Shape, Sight
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import NO_ROW, Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.adapters.geometry import Placed
from multiplayer_wan.model.rope import frequencies, picture_angles, stream_angles, norm_and_rope, turns
from multiplayer_wan.model.mask import Layout, attention_mask, visible
from multiplayer_wan.model.adapters.state_field import Field
from multiplayer_wan.world.sight import picture_points


class Attention(Protocol):
    def joint(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor: ...
    def along_time(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor: ...


AttentionPlanner = Callable[[np.ndarray, Tensor, Layout], Attention]  # from the mask and the bias along time


class ButtonRows(NamedTuple):
    """The action rows in each chunk's window, each listed once. The last row stands for all empty slots."""

    held: Tensor  # [B, P, C, R, buttons]
    turn: Tensor  # [C, R, d / 2, 2], zero for the last row
    bias: Tensor  # [B * P * C, chunk, R]: the log of how often a frame sees the row


class Plan(NamedTuple):
    attention: Attention
    rope: Tensor  # [B, tokens, d / 2, 2]
    time_turn: Tensor  # [F, 1, d / 2, 2]
    hub_seed: Tensor  # [hub tokens]: the row among the local seeds followed by the global ones
    hub_clock: Tensor  # [hub tokens]: the frame of the pass whose timestep the hub takes
    camera: Tensor  # [B, P, F, 1, 12]
    axes: Tensor  # [B, P, F, 1, S * axes]
    buttons: ButtonRows
    field: Field | None = None
    placed: Placed | None = None
    norm_and_rope: Callable[..., Tensor] = norm_and_rope  # or a kernel that does the same


def plan_pass(
    config: ModelConfig,
    controls: Controls,
    past: Controls | None,
    device: torch.device,
    dtype: torch.dtype,
    attention: AttentionPlanner,
    own: range | None = None,
) -> Plan:
    """`past` describes the frames in the cache, slot by slot; None for a pass without a cache.

    Where processes share a world, this one computes its `own` views, and `attention` is given everybody's mask.
    """
    past = controls.unseen(0) if past is None else past
    layout, mask = Layout.of(config, controls, len(past)), attention_mask(config, controls, past)
    if own:
        controls, past = controls.of_views(own), past.of_views(own)
    both = Controls.join([past, controls], axis=1)
    frames = controls.frames[0]
    seed, clock = _hub_tokens(config, layout)

    def by_player(values: np.ndarray) -> Tensor:
        return to_device(values.reshape(*values.shape[:3], 1, -1).swapaxes(1, 2).copy(), device).to(dtype)

    time_bias = to_device(visible(config, frames, both.frames[0]), device).float().log()
    return Plan(
        attention=attention(mask, time_bias, layout),
        rope=_joint_turns(config, controls, frames[clock], device),
        time_turn=to_device(rope_table(frames[:, None, None] * frequencies(config.head_dim // 2)), device),
        hub_seed=to_device(seed, device),
        hub_clock=to_device(clock, device),
        camera=by_player(controls.camera),
        axes=by_player(controls.axes),
        buttons=_button_rows(config, frames, both, device, dtype),
    )


def plan_sight(config: ModelConfig, controls: Controls, device: torch.device) -> Sight:
    assert controls.bodies is not None and controls.game
    bodies = to_device(controls.bodies, device)
    bases, eye, feet, yaw, height, looks = bodies.split([9, 3, 3, 1, 1, 4 + config.buttons], -1)
    viewers = to_device(controls.whose_views, device)
    surface = planes = None
    if controls.surfaces is not None and controls.planes is not None:
        planes = to_device(controls.planes.T, device)
        surface = to_device(np.where(controls.surfaces < 0, len(controls.planes) - 1, controls.surfaces), device).long()
    points = to_device(picture_points(config.latent_size).T, device)
    pose = bases.unflatten(-1, (3, 3)), eye, feet, yaw[..., 0]
    return Sight(points, viewers, *pose, height[..., 0], looks, surface, planes, Shape.of(controls.game))


def _hub_tokens(config: ModelConfig, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Each hub token's seed row and clock frame."""
    slots, frames = len(layout.sizes) - layout.players - 1, layout.frames
    slot, local_frame, local_row = np.indices((slots, frames, config.local_hubs)).reshape(3, -1)
    global_frame, global_row = np.indices((frames, config.global_hubs)).reshape(2, -1)
    seed = np.concatenate([local_row, config.local_hubs + global_row])
    if config.hub_clock == "frame":
        return seed, np.concatenate([local_frame, global_frame])
    # The release lists all local hubs, then all global ones, and deals that list out evenly over the frames.
    # Its generation lists one chunk at a time, and its training the whole clip.
    span = frames if config.hub_clock == "list" else config.chunk
    local_place = (local_frame % span * slots + slot) * config.local_hubs + local_row
    global_place = span * slots * config.local_hubs + global_frame % span * config.global_hubs + global_row
    first = np.concatenate([local_frame, global_frame]) // span * span
    return seed, first + np.concatenate([local_place, global_place]) // max(1, sum(layout.sizes[layout.players :]))


def _joint_turns(config: ModelConfig, controls: Controls, hub_frames: np.ndarray, device: torch.device) -> Tensor:
    codes = controls.codes.swapaxes(1, 2)
    stream = to_device(rope_table(stream_angles(config, np.broadcast_to(controls.frames[:, None], codes.shape), codes)), device)
    place = to_device(rope_table(picture_angles(config)), device)
    shape = (*codes.shape, len(place), -1, 2)
    players = torch.cat([stream[:, :, :, None].expand(shape), place.expand(shape)], -2).flatten(1, 3)
    hubs = to_device(rope_table(np.pad(stream_angles(config, hub_frames), ((0, 0), (0, 2 * config.space_angles)))), device)
    return torch.cat([players, hubs.expand(len(codes), -1, -1, -1)], 1)


def _button_rows(
    config: ModelConfig, frames: np.ndarray, keys: Controls, device: torch.device, dtype: torch.dtype
) -> ButtonRows:
    """Neighbouring frames share rows. One key with log(count) added to its logit equals that many copies."""
    batch, _, players = keys.present.shape
    span = (config.window + config.chunk - 2) * config.time_stride + config.action_rows
    count = -(-(span + 1) // 8) * 8  # fused attention wants an aligned bias
    chunks = frames.reshape(-1, config.chunk)
    held = np.zeros((len(chunks), count, batch, players, config.buttons), np.float32)
    repeats = np.zeros((len(chunks), config.chunk, count), np.float32)
    first_rows = chunks[:, -1] * config.time_stride + config.action_lookahead - span
    for index, (chunk, first_row) in enumerate(zip(chunks, first_rows, strict=True)):
        frame, key_frame = np.nonzero(visible(config, chunk, keys.frames[0], older=False))
        rows = keys.rows[0, key_frame]
        place = np.where(rows == NO_ROW, count - 1, rows - first_row)
        np.add.at(repeats[index], (frame[:, None], place), 1)
        held[index, place] = keys.buttons[:, key_frame].transpose(1, 3, 0, 2, 4)

    origins = chunks[:, 0] * config.time_stride if config.button_clock == "chunk" else 0
    turn = rope_table(((first_rows - origins)[:, None] + np.arange(count))[..., None] * frequencies(config.head_dim // 2))
    turn[:, -1] = 0  # an empty slot's token is the zero vector
    return ButtonRows(
        held=to_device(held.transpose(2, 3, 0, 1, 4).copy(), device).to(dtype),
        turn=to_device(turn, device),
        bias=to_device(repeats, device).log().repeat(batch * players, 1, 1),
    )
