"""What a rollout's views say about each other: who is drawn, and whether they agree. P is players, n is frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from multiplayer_wan.measures.places import Places
from multiplayer_wan.measures.players import Players
from multiplayer_wan.measures.windows import Cameras
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.state import States

MEASURES = ("others_drawn", "others_coloured", "own_drawn", "ghost_rate", "agreement", "agreement_chance")


@dataclass(frozen=True, eq=False)
class Consistency:
    """Rollouts pool with `+`, starting from `Consistency()`. `counts[a:b]` takes frames."""

    # [measures, 2, n]: at each frame, the cases that count towards a measure, and all its cases
    table: np.ndarray = field(default_factory=lambda: np.zeros((len(MEASURES), 2, 0), int))

    def __add__(self, other: "Consistency") -> "Consistency":
        shorter, longer = sorted((self.table, other.table), key=np.size)
        return Consistency(longer + np.pad(shorter, ((0, 0), (0, 0), (0, longer.shape[2] - shorter.shape[2]))))

    def __getitem__(self, frames: slice | np.ndarray) -> "Consistency":
        return Consistency(self.table[..., frames])

    def __len__(self) -> int:
        return self.table.shape[2]

    def shares(self) -> dict[str, float]:
        """Each of `MEASURES`, from 0 to 1; NaN if it had no case."""
        pairs = zip(MEASURES, self.table.sum(2).tolist(), strict=True)
        return {name: part / whole if whole else math.nan for name, (part, whole) in pairs}

    def cases(self) -> dict[str, int]:
        return dict(zip(MEASURES, self.table[:, 1].sum(1).tolist(), strict=True))


class Referee:
    """Studies a rollout's real footage once, and then judges any number of versions of it made on the same poses.

    Pictures are uint8 [P, n, H, W, 3]. Only frames where bool [P, n] `live` is true count.
    """

    def __init__(
        self,
        real: np.ndarray,
        states: States,
        game: Game,
        colours: Sequence[str] | None,
        live: np.ndarray,
        level: Level | None = None,
    ) -> None:
        cameras = Cameras(states[: real.shape[1]], game, (real.shape[2], real.shape[3]), level)
        self._parts: list[Players | Places] = []
        if states.has_poses:
            self._parts.append(Players(real, cameras, colours, live))
            if game.camera.is_top_down or level:
                self._parts.append(Places(real, cameras, live))

    def __call__(self, frames: np.ndarray) -> Consistency:
        counts = {name: count for part in self._parts for name, count in part.count(frames).items()}
        return Consistency(np.stack([counts.get(name, np.zeros((2, frames.shape[1]), int)) for name in MEASURES]))
