"""Cached attention on a GPU: the mask as lists of key tiles, in tensors whose shapes never change.

Each player's queries form a block, and the hubs' queries ride in the padding at the end of every block. There they
read that player's keys, which are being loaded anyway; their partial results are merged afterwards.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from multiplayer_wan.model.attention import KeysValues
from multiplayer_wan.model.backends import attention_kernels as kernels
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.mask import Layout, run_of_token, tile_cover


class _Tiling(NamedTuple):
    """The part of the plan that does not depend on the groups."""

    query_run: np.ndarray  # [queries of a block], numbered within the block
    query_cover: np.ndarray  # [query tiles, runs of a block]: 1 where the tile holds some of the run
    key_run: np.ndarray  # [keys]
    key_cover: np.ndarray  # [key runs, key tiles]
    key_tiles: np.ndarray  # [key tiles, 2]: first key and end
    key_owner: np.ndarray  # [key runs]: the block in which hubs read the run


@lru_cache(maxsize=4)
def _tiling(layout: Layout, shape: kernels.TileShape) -> _Tiling:
    view, hubs = layout.sizes[0], layout.sizes[layout.players :]
    query_sizes = np.repeat((view, *hubs), layout.frames)
    query_cover = tile_cover(query_sizes, np.arange(query_sizes.sum()) // shape.queries).T

    # A tile never spans two players, nor the cache and the pass.
    regions = np.outer((layout.past_frames, layout.frames), (view,) * layout.players + (sum(hubs),)).ravel()
    regions = np.append(regions, np.full(layout.remote_views, layout.frames * view))
    key_tiles = np.array(
        [
            (start, min(start + shape.keys, end))
            for size, end in zip(regions, regions.cumsum(), strict=True)
            for start in range(end - size, end, shape.keys)
        ]
    )
    key_cover = tile_cover(layout.key_sizes, run_of_token(key_tiles[:, 1] - key_tiles[:, 0]))

    owner = np.concatenate([np.arange(layout.players), np.full(len(hubs), layout.players - 1)])
    with_remote = np.pad(owner, (0, layout.remote_views))
    key_owner = np.concatenate([np.repeat(owner, layout.past_frames), np.repeat(with_remote, layout.frames)])
    return _Tiling(
        run_of_token(query_sizes), query_cover, run_of_token(layout.key_sizes), key_cover, key_tiles, key_owner
    )


class TiledAttention(NamedTuple):
    """The attentions of a pass that read the cache, which they read in place. Forward only."""

    # Tiles are sorted into four kinds: the cache's, then the pass's; in each, those whose keys all have the same
    # readers, then the mixed ones. Tiles that nobody reads come last and are never touched.
    tiles: Tensor  # [B, P, query tiles, key tiles, 3]: first key, end, and the bits of its readers
    ends: Tensor  # [B, P, query tiles, 4]: where each kind ends
    query_bits: Tensor  # [queries of a block]: one bit for each run
    key_bits: Tensor  # [B, P, keys]: the bits of the runs that may read the key
    time_bias: Tensor
    shape: kernels.TileShape

    @classmethod
    def plan(cls, mask: np.ndarray, time_bias: Tensor, layout: Layout, shape: kernels.TileShape) -> "TiledAttention":
        tiling, players = _tiling(layout, shape), layout.players
        own = mask[:, : players * layout.frames].reshape(len(mask), players, layout.frames, -1)
        hubs = mask[:, None, players * layout.frames :] & (tiling.key_owner == np.arange(players)[:, None, None])
        reads = np.concatenate([own, hubs], axis=2)  # [B, P, runs of a block, key runs]

        bit = (1 << np.arange(reads.shape[2])).astype(np.int32 if reads.shape[2] < 32 else np.int64)
        first, end = tiling.key_tiles.T

        # [B, P, runs of a block, key tiles], then [B, P, query tiles, key tiles]
        some = reads @ tiling.key_cover > 0
        partly = some & ((~reads @ tiling.key_cover > 0) | (end - first < shape.keys))
        needed, mixed = tiling.query_cover @ some > 0, tiling.query_cover @ partly > 0
        kind = np.where(needed, 2 * (first >= layout.past_frames * sum(layout.sizes)) + mixed, 4).astype(np.int8)
        order = np.argsort(kind, kind="stable")
        readers = np.take_along_axis((bit @ some)[:, :, None], order, -1)

        def on_device(array: np.ndarray) -> Tensor:
            return to_device(array.astype(bit.dtype), time_bias.device)

        return cls(
            tiles=on_device(np.stack([first[order], end[order], readers], -1)),
            ends=on_device((kind[..., None] <= np.arange(4)).sum(-2)),
            query_bits=on_device(bit[tiling.query_run]),
            key_bits=on_device(bit @ reads).index_select(-1, on_device(tiling.key_run)),
            time_bias=time_bias,
            shape=shape,
        )

    def joint(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        assert past is not None
        return kernels.joint(q, *fresh, *past, self.tiles, self.ends, self.query_bits, self.key_bits, [*self.shape])

    def along_time(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        assert past is not None
        return kernels.along_time(q, *fresh, *past, self.time_bias)

    def computed_pairs(self) -> int:
        return int(self.ends[..., -1].sum()) * self.shape.queries * self.shape.keys
