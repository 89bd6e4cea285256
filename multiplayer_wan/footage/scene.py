"""What generation starts from."""

from dataclasses import dataclass

import numpy as np

from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.state import Actions, States


@dataclass(frozen=True, eq=False)
class Scene:
    """The first k frames of every view, and what the P players do over n frames, those k included."""

    game: Game
    frames: np.ndarray  # uint8 RGB [P, k, height, width, 3]
    actions: Actions  # n rows
    states: States  # n frames
    lead_in: States  # the frames before the scene, if any; the first groups take them into account
    captions: tuple[str, ...]
    colours: tuple[str, ...] | None = None  # "#rrggbb" for each player
    level: Level | None = None
