"""Who is grouped with whom as a game goes on. P is players and n is video frames."""

import numpy as np

from multiplayer_wan.world.game import Game
from multiplayer_wan.world.partition import Budget, choose_groups
from multiplayer_wan.world.relevance import Relevance
from multiplayer_wan.world.state import States


def slot_count(players: int) -> int:
    """The most groups that this many players can form at once."""
    return Budget.for_players(players).slots


class GroupTracker:
    """Regroups the players at frames 0, `period`, 2 `period` and so on, from that frame and earlier ones only.

    `lead_in` holds the frames before frame 0 and may be empty. `relevance` is the latest decision's, float64 [P, P].
    """

    def __init__(self, game: Game, period: int, lead_in: States) -> None:
        self._period = period
        self._budget = Budget.for_players(lead_in.players)
        self._measure = Relevance(game, period)
        self._frames_seen = 0
        self._membership = np.zeros((self._budget.slots, lead_in.players), bool)
        self._remember(lead_in)
        self.relevance = np.zeros((lead_in.players, lead_in.players))

    def advance(self, states: States) -> np.ndarray:
        """bool [n, slots, P]: the members of each slot's group, for the next n frames."""
        membership = np.repeat(self._membership[None], len(states), 0)
        if states.has_poses:
            known = self._recent.followed_by(states)
            for frame in range(-self._frames_seen % self._period, len(states), self._period):
                now = len(self._recent) + frame
                self._decide(known[max(0, now - self._period) : now + 1])
                membership[frame : frame + self._period] = self._membership
            self._remember(known)
            self._frames_seen += len(states)
        else:
            membership[:, 0] = True
        return membership & states.present.T[:, None]

    def _remember(self, states: States) -> None:
        self._recent = states[np.arange(max(0, len(states) - self._period), len(states))]  # a copy, not a view

    def _decide(self, window: States) -> None:
        self.relevance = self._measure.update(window)
        present = np.flatnonzero(window.present[:, -1])
        chosen = choose_groups(self.relevance[np.ix_(present, present)], self._budget)
        groups = np.zeros_like(self._membership[: len(chosen)])
        for row, group in zip(groups, chosen, strict=True):
            row[present[list(group)]] = True
        self._membership = _into_slots(groups, self._membership)


def _into_slots(groups: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """bool [slots, P]: each group takes the slot of the old group most like it, and so inherits that slot's past."""
    common = (groups[:, None] & previous).sum(-1)
    union = (groups[:, None] | previous).sum(-1)
    claims = sorted((-common[pair], union[pair], *pair) for pair in zip(*common.nonzero(), strict=True))
    membership = np.zeros_like(previous)
    waiting, free = list(range(len(groups))), list(range(len(previous)))
    for _, _, group, slot in claims:
        if group in waiting and slot in free:
            membership[slot] = groups[group]
            waiting.remove(group)
            free.remove(slot)
    membership[free[: len(waiting)]] = groups[waiting]
    return membership
