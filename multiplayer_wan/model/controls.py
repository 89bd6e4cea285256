"""What steers the model, for each latent frame. Kept on the host, where passes are planned.

B is the batch, F latent frames, P players, N group slots and S the action rows that a frame reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.world.game import Game

NO_ROW = -1
NO_FRAME = -(2**40)  # older than any window
_OF_A_VIEW = ("buttons", "axes", "camera", "present", "codes", "places", "surfaces")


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
    in_world: np.ndarray | None = None  # bool [B, F, N], for groups by sight: `present`, of the slots' own players
    # For the geometry adapter.
    places: np.ndarray | None = None  # float32 [B, F, P, tokens of a view, ...]
    players: np.ndarray | None = None  # float32 [B, F, P, ...]
    # For the state field, in metres.
    bodies: np.ndarray | None = None  # float32 [B, F, P, ...]: ray bases, eye, feet, yaw, height if drawn, and looks
    surfaces: np.ndarray | None = None  # int [B, F, P, pixels]: each pixel's row of `planes`, or -1
    planes: np.ndarray | None = None  # the level's, and so alike across the batch
    game: Game | None = None  # for its camera and its bodies
    viewers: np.ndarray | None = None  # int [B, F, P]: whose views these are, where `players` and `bodies` have more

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
        columns = {name: [getattr(part, name) for part in parts] for name in parts[-1]._by_frame()}
        joined: dict[str, Any] = {name: np.concatenate(arrays, axis) for name, arrays in columns.items()}
        return replace(parts[-1], **joined)

    def _by_frame(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray) and name != "planes"}

    @property
    def whose_views(self) -> np.ndarray:
        """int [B, F, P]"""
        return np.indices(self.present.shape)[2] if self.viewers is None else self.viewers

    def __len__(self) -> int:
        return self.frames.shape[1]

    def __getitem__(self, frames: slice | np.ndarray) -> Self:
        return replace(self, **{name: array[:, frames] for name, array in self._by_frame().items()})

    def of_views(self, players: Sequence[int]) -> Self:
        """Only these players' views. The others' bodies are still seen in them."""
        chosen = np.array(players, int)
        arrays = {name: getattr(self, name) for name in _OF_A_VIEW}
        taken = {name: array[:, :, chosen] for name, array in arrays.items() if array is not None}
        return replace(self, **taken, membership=self.membership[..., chosen], viewers=self.whose_views[:, :, chosen])

    def unseen(self, count: int) -> Self:
        """So many frames of the same shape that no frame can see."""
        filler = self[np.zeros(count, int)]
        return replace(filler, frames=np.full_like(filler.frames, NO_FRAME), rows=np.full_like(filler.rows, NO_ROW))
