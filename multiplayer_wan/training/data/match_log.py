"""An episode's logs as the simulator sees them. P is players, n is frames and D is amounts of damage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode
from multiplayer_wan.footage.ticks import to_actions, to_states
from multiplayer_wan.world.entities import Entities
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.state import Actions, States
from multiplayer_wan.world.world_state import FULL_HEALTH, WorldState


@dataclass(frozen=True, eq=False)
class MatchLog:
    """One match, or several end to end. Every array begins with the axes [n, P]."""

    worlds: WorldState
    inputs: np.ndarray  # float32 [n, P, buttons + axes]
    continues: np.ndarray  # bool [n, P]: this frame and the next are both in the player's log

    @classmethod
    def of(
        cls, states: States, actions: Actions, health: np.ndarray | None = None, score: np.ndarray | None = None
    ) -> Self:
        inputs = np.concatenate([actions.buttons, actions.axes], -1).swapaxes(0, 1)
        continues = np.pad(states.logged[:, :-1] & states.logged[:, 1:], ((0, 0), (0, 1))).T
        return cls(WorldState.of_each_frame(states, health, score, actions), inputs, continues)

    @classmethod
    def read(cls, episode: Episode, scale: float = 1, game: Game | None = None) -> Self:
        """Lengths are multiplied by `scale`, and entities' kinds are numbered as in `game`."""
        players = episode.read_ticks()
        states = (episode.states if episode.game.entities else to_states(players, episode.game)).scaled(scale)
        states = states.with_kinds(episode.game, game or episode.game)
        if not states.has_poses:
            raise InputError(f"{episode.folder}: a simulator needs logs with poses: x, y, z, yaw and pitch")

        def column(name: str, default: float) -> np.ndarray:
            table = pd.DataFrame(dict(enumerate(ticks.get(name) for ticks in players)), range(len(states)), dtype=float)
            return table.where(np.isfinite(table)).ffill().bfill().fillna(default).to_numpy().T

        return cls.of(states, to_actions(players, episode.game), column("health", FULL_HEALTH), column("score", 0))

    @classmethod
    def joined(cls, logs: Sequence[Self]) -> list[Self]:
        """One log for each number of players."""
        joined = []
        for players in sorted({log.worlds.players for log in logs}):
            alike = [log for log in logs if log.worlds.players == players]
            arrays = [vars(log.worlds) | {"inputs": log.inputs, "continues": log.continues} for log in alike]
            values = {"entities": Entities.joined([each.pop("entities") for each in arrays]).table}
            values |= {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
            inputs, continues = values.pop("inputs"), values.pop("continues")
            joined.append(cls(WorldState(**values), inputs, continues))
        return joined

    def __len__(self) -> int:
        return len(self.inputs)

    def change(self, name: str) -> np.ndarray:
        """How a part of the state differs in the next frame. It means something only where `continues`."""
        values = getattr(self.worlds, name)
        return np.roll(values, -1, 0) - values

    @cached_property
    def at_risk(self) -> np.ndarray:
        return self.worlds.alive & self.continues

    @cached_property
    def survives(self) -> np.ndarray:
        return self.at_risk & np.roll(self.worlds.alive, -1, 0)

    @cached_property
    def dies(self) -> np.ndarray:
        return self.at_risk & ~self.survives

    @cached_property
    def damage(self) -> np.ndarray:
        """The health that a survivor loses before the next frame."""
        return -self.change("health") * self.survives

    @cached_property
    def points_for_deaths(self) -> np.ndarray:
        """The score gained before the next frame; none in a game where most points come while nobody dies."""
        points = self.change("score") * self.at_risk
        return points * (2 * np.count_nonzero(points[self.dies.any(1)]) >= np.count_nonzero(points))

    @cached_property
    def suspects(self) -> np.ndarray:
        """bool [n, victim, cause]: who may be behind what happens next. Only a death's score narrows it down."""
        alive, points = self.worlds.alive, self.points_for_deaths
        oneself = np.eye(alive.shape[1], dtype=bool)
        blamed = np.where(oneself, points[:, None] < 0, points[:, None] > 0) & self.dies[..., None]
        blamed |= oneself & (self.damage < 0)[..., None]
        return np.where(blamed.any(-1, keepdims=True), blamed, alive[:, None])
