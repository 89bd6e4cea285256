"""The attention mask: who may attend to whom. Every backend derives its own form from this file.

A *stream* is a player, a group slot's local hubs, or the global hubs, in that order. A *run* is one stream's tokens
at one frame. Tokens lie stream by stream and, within a stream, frame by frame. Keys are the cache's runs followed by
the pass's own.
"""

from dataclasses import dataclass

import numpy as np

from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls


@dataclass(frozen=True)
class Layout:
    """The shape of a pass."""

    sizes: tuple[int, ...]  # tokens per frame of each stream
    players: int
    frames: int
    past_frames: int
    chunk: int
    remote_views: int = 0  # views that other processes compute: their runs come last among the keys, and ask nothing

    @classmethod
    def of(cls, config: ModelConfig, controls: Controls, past_frames: int) -> "Layout":
        slots, players = controls.membership.shape[2:]
        rows, columns = config.grid
        sizes = (rows * columns,) * players + (config.local_hubs,) * slots + (config.global_hubs,)
        return cls(sizes, players, len(controls), past_frames, config.chunk)

    @property
    def query_sizes(self) -> np.ndarray:
        """Tokens in each run of the pass."""
        return np.repeat(self.sizes, self.frames)

    @property
    def key_sizes(self) -> np.ndarray:
        remote_views = np.full(self.remote_views * self.frames, self.sizes[0])
        return np.concatenate([np.repeat(self.sizes, self.past_frames), self.query_sizes, remote_views])


def run_of_token(sizes: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(sizes)), sizes)


def tile_cover(sizes: np.ndarray, tile_of_token: np.ndarray) -> np.ndarray:
    """float32 [runs, tiles]: 1 where the tile holds some of the run."""
    cover = np.zeros((len(sizes), tile_of_token[-1] + 1), np.float32)
    cover[run_of_token(sizes), tile_of_token] = 1
    return cover


def visible(config: ModelConfig, frames: np.ndarray, key_frames: np.ndarray, older: bool = True) -> np.ndarray:
    """[F, G]: a frame sees its whole chunk, earlier frames within the window, and the strided `older` ones."""
    f, g = frames[:, None], key_frames
    reach = config.window + older * (g % config.older_stride == 0) * config.older_stride * config.older_frames
    return (g // config.chunk <= f // config.chunk) & (f - g < reach)


def attention_mask(config: ModelConfig, controls: Controls, past: Controls) -> np.ndarray:
    """bool [B, query runs, key runs] of the joint attention."""
    return np.concatenate([_reads(config, controls, past), _reads(config, controls, controls)], axis=-1)


def _reads(config: ModelConfig, query: Controls, key: Controls) -> np.ndarray:
    """Axes here and below are [B, F, G, query stream, key stream]."""
    batch, _, slots, players = query.membership.shape
    f, g, streams = query.frames[0], key.frames[0], players + slots + 1
    reads = np.zeros((batch, len(f), len(g), streams, streams), bool)
    if config.communication in ("all", "none"):
        reads[:] = np.eye(streams, dtype=bool)
        reads[..., :players, :players] |= key.present[:, None, :, None] & (config.communication == "all")
    else:
        same_chunk = (f[:, None] // config.chunk == g // config.chunk)[:, :, None, None]
        same_frame = (f[:, None] == g)[:, :, None, None]
        hierarchy = _by_sight if config.groups == "sight" else _as_published
        hierarchy(reads, query, key, config.communication == "hierarchy", same_chunk, same_frame)
    reads &= visible(config, f, g)[:, :, None, None]
    return reads.transpose(0, 3, 1, 4, 2).reshape(batch, streams * len(f), streams * len(g))


def _as_published(
    reads: np.ndarray, query: Controls, key: Controls, grouped: bool, same_chunk: np.ndarray, same_frame: np.ndarray
) -> None:
    """Group-mates read each other and their slot's hubs, which talk through the global hubs."""
    slots, players = query.membership.shape[2:]
    member = (grouped & query.membership & query.present[:, :, None])[:, :, None]  # of a slot, at the query's frame
    active = member.any(-1, keepdims=True)
    ungrouped = ~member.any(-2)[..., None]
    key_member = (grouped & key.membership & key.present[:, :, None])[:, None]
    key_active = key_member.any(-1)[..., None, :]
    key_present = key.present[:, None, :, None]
    key_ungrouped = key_present & ~key_member.any(-2, keepdims=True)

    player, local, world = slice(players), slice(players, -1), slice(-1, None)
    reads[..., player, player] = np.eye(players, dtype=bool) | (member.mT @ member & same_chunk & key_present)
    reads[..., player, local] = member.mT & key_active
    reads[..., player, world] = ungrouped
    reads[..., local, player] = member & key_present
    # An idle slot's hubs read their own run, so that no softmax is empty. Nothing reads them.
    reads[..., local, local] = np.eye(slots, dtype=bool) & (active & key_active | same_frame)
    reads[..., local, world] = active
    reads[..., world, player] = key_ungrouped
    reads[..., world, local] = key_active
    reads[..., world, world] = True


def _by_sight(
    reads: np.ndarray, query: Controls, key: Controls, grouped: bool, same_chunk: np.ndarray, same_frame: np.ndarray
) -> None:
    """Each player has a slot. They read its members; its hubs sum up their view, and everybody reads all hubs."""
    slots, players = query.membership.shape[2:]
    owns = (query.whose_views[..., None] == np.arange(slots))[:, :, None]  # a view's slot
    mates = grouped & owns @ query.membership[:, :, None]
    now, key_active = same_chunk & key.present[:, None, :, None], key.players["present"][:, None, :, None]

    player, local, world = slice(players), slice(players, -1), slice(-1, None)
    reads[..., player, player] = np.eye(players, dtype=bool) | mates & now
    reads[..., local, player] = owns.mT & now
    reads[..., local, local] = np.eye(slots, dtype=bool) & (key_active | same_frame)
    reads[..., player, local] = reads[..., world, local] = key_active
    reads[..., world] = True
