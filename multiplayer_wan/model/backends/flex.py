"""Training attention on a GPU: a block mask, which skips excluded blocks forwards and backwards."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from multiplayer_wan.model.attention import KeysValues, attend_along_time
from multiplayer_wan.model.mask import Layout, run_of_token, tile_cover

BLOCK = 128


class FlexAttention(NamedTuple):
    """For compiled blocks only: uncompiled, PyTorch falls back to a dense mask."""

    mask: BlockMask
    time_bias: Tensor

    @classmethod
    def plan(cls, mask: np.ndarray, time_bias: Tensor, layout: Layout) -> "FlexAttention":
        def on_device(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(time_bias.device)

        sizes = layout.query_sizes, layout.key_sizes
        lengths = int(sizes[0].sum()), int(sizes[1].sum())
        query_run, key_run = (on_device(np.pad(run_of_token(size), (0, -size.sum() % BLOCK))).int() for size in sizes)
        queries, keys = (on_device(tile_cover(size, np.arange(size.sum()) // BLOCK)) for size in sizes)
        allowed = on_device(mask)
        some, lacking = (queries.T @ table.float() @ keys > 0 for table in (allowed, ~allowed))

        def listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
            blocks = blocks[:, None].int()
            return blocks.sum(-1).int(), blocks.argsort(dim=-1, descending=True, stable=True).int()

        by_key = allowed.index_select(2, key_run)  # a row of a tile is then one contiguous read

        def may_read(sample: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return by_key[sample, query_run[query], key]

        blocks = (*listed(some & lacking), *listed(some & ~lacking))
        return cls(BlockMask.from_kv_blocks(*blocks, BLOCK, may_read, lengths), time_bias)

    def joint(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        k, v = fresh if past is None else (torch.cat(pair, 1) for pair in zip(past, fresh, strict=True))
        out = flex_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), block_mask=self.mask)
        assert isinstance(out, Tensor)
        return out.transpose(1, 2)

    def along_time(self, q: Tensor, fresh: KeysValues, past: KeysValues | None) -> Tensor:
        return attend_along_time(q, fresh, past, self.time_bias)
