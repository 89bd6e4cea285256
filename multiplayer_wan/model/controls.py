"""What steers the model, for each latent frame. Kept on the host, where passes are planned.

B is the batch, F latent frames, P players, N group slots and S the action rows that a frame reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level

NO_ROW = -1
NO_FRAME = -(2**40)  # older than any window


@dataclass(frozen=True, eq=False)
class Controls:
    frames: np.ndarray  # int [B, F], counted from the start of the clip; alike across the batch
    rows: np.ndarray  # int [B, F, S], the action row in each slot or NO_ROW; alike across the batch
    buttons: np.ndarray  # float32 [B, F, P, S, buttons]
    axes: np.ndarray  # float32 [B, F, P, S, axes], in the model's unit
    camera: np.ndarray  # float32 [B, F, P, 12]
    membership: np.ndarray  # bool [B, F, N, P]
    present: np.ndarray  # bool [B, F, P]; nobody reads a player who is not
    codes: np.ndarray  # int [B, F, P]
    # Arrays [B, F, all players, ...] for adapters and for groups by sight, by name. They outlast `of_views`.
    players: dict[str, np.ndarray] = field(default_factory=dict)
    viewers: np.ndarray | None = None  # int [B, F, P]: whose views these are, if not everybody's
    game: Game | None = None
    level: Level | None = None

    @classmethod
    def of_clip(
        cls,
        config: ModelConfig,
        *,
        buttons: np.ndarray,
        axes: np.ndarray,
        camera: np.ndarray,
        membership: np.ndarray,
        codes: np.ndarray,
        present: np.ndarray | None = None,
        first_frame: int = 0,
        first_row: int = 0,
    ) -> Self:
        """A batch of one, from action rows [P, R, ...], cameras [P, F, 12], membership [F, N, P] and codes [P].

        Each frame takes the latest rows that it may see and that exist; its leading slots stay empty if too few do.
        """
        players, count = camera.shape[:2]
        frames = first_frame + np.arange(count)
        wanted_end = frames * config.time_stride + config.action_lookahead
        start = np.maximum(wanted_end - config.action_rows, first_row)
        end = np.minimum(wanted_end, first_row + buttons.shape[1])
        rows = end[:, None] + np.arange(-config.action_rows, 0)
        filled = rows >= start[:, None]

        def slotted(values: np.ndarray) -> np.ndarray:
            padded = np.concatenate([values, np.zeros((players, 1, values.shape[2]))], 1, dtype=np.float32)
            return padded[:, np.where(filled, rows - first_row, -1)].swapaxes(0, 1)[None]

        return cls(
            frames=frames[None],
            rows=np.where(filled, rows, NO_ROW)[None],
            buttons=slotted(buttons),
            axes=slotted(axes),
            camera=camera.swapaxes(0, 1)[None],
            membership=membership[None],
            present=np.ones((1, count, players), bool) if present is None else present[None],
            codes=np.tile(codes, (1, count, 1)),
        )

    @classmethod
    def join(cls, parts: Sequence[Self], axis: int) -> Self:
        """Side by side in a batch (axis 0) or one after another (axis 1)."""
        last = parts[-1]
        arrays: dict[str, Any] = {
            name: np.concatenate([vars(one)[name] for one in parts], axis) for name in last._arrays()
        }
        players = {name: np.concatenate([one.players[name] for one in parts], axis) for name in last.players}
        return replace(last, **arrays, players=players)

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    @property
    def whose_views(self) -> np.ndarray:
        """int [B, F, P]"""
        return np.indices(self.present.shape)[2] if self.viewers is None else self.viewers

    def of_viewers(self, name: str) -> np.ndarray:
        """An array of `players`, with only the P whose views these are."""
        return self.players[name] if self.viewers is None else self.players[name][:, :, self.viewers[0, 0]]

    def __len__(self) -> int:
        return self.frames.shape[1]

    def __getitem__(self, frames: slice | np.ndarray) -> Self:
        arrays: dict[str, Any] = {name: array[:, frames] for name, array in self._arrays().items()}
        return replace(self, **arrays, players={name: array[:, frames] for name, array in self.players.items()})

    def of_views(self, players: Sequence[int]) -> Self:
        """Only these players' views. The others' bodies are still seen in them."""
        chosen = np.array(players, int)
        taken = {name: getattr(self, name)[:, :, chosen] for name in ("buttons", "axes", "camera", "present", "codes")}
        return replace(self, **taken, membership=self.membership[..., chosen], viewers=self.whose_views[:, :, chosen])

    def unseen(self, count: int) -> Self:
        """So many frames of the same shape that no frame can see."""
        filler = self[np.zeros(count, int)]
        return replace(filler, frames=np.full_like(filler.frames, NO_FRAME), rows=np.full_like(filler.rows, NO_ROW))
