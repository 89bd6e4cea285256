"""Chooses one moment's groups from the relevance of every pair: as many players as a budget can cover, then the most
relevance. A player is in at most two groups, and two groups share at most one player.

Sets of players are bit masks inside this module. P is players, N is candidate groups and B is the beam's width.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import ceil
from typing import NamedTuple, Self

import numpy as np

Group = tuple[int, ...]  # players, ascending

LINKED = 0.3  # the least relevance between any two players of a searched group
KEPT_CLIQUES = 32
OVERLAP_PENALTY = 0.15  # for each player in two groups
EXACT = 2.0**54  # any linked relevance times this is a whole number, so its sums do not depend on their order

# 4, 6, 8 and 10 players have the published budgets; the other counts lie between them.
PAIR_BUDGETS = {1: 0, 2: 1, 3: 3, 4: 5, 5: 6, 6: 7, 7: 8, 8: 9, 9: 15, 10: 22}


@dataclass(frozen=True)
class Budget:
    """What a number of players may spend. Attention costs grow with the pairs of players who share a group."""

    slots: int
    pairs: int
    largest: int  # players in one group
    beam: int = 300
    spread: bool = False  # also offer cliques that do not overlap: in a large crowd, the best ones all do

    @classmethod
    def for_players(cls, players: int) -> Self:
        if players not in PAIR_BUDGETS:  # three group-mates each, so that the cost per player stays flat
            return cls(slots=min(ceil(0.4 * players), 8), pairs=3 * players // 2, largest=4, beam=64, spread=True)
        pairs = PAIR_BUDGETS[players]
        largest = max(size for size in range(1, players + 1) if _pairs_among(size) <= pairs)
        return cls(slots=max(1, (players - 1).bit_length()), pairs=pairs, largest=largest)


def choose_groups(relevance: np.ndarray, budget: Budget) -> list[Group]:
    """The groups for a symmetric float64 [P, P] `relevance`, in the order that they were chosen."""
    candidates = _candidates(relevance, budget)
    groups = [candidates[index] for index in _search(candidates, relevance, budget)]
    while len(groups) < budget.slots and (group := _filler(groups, relevance, budget)):
        groups.append(group)
    return groups


def _pairs_among(size: int) -> int:
    return size * (size - 1) // 2


@cache
def _subsets(count: int, size: int) -> np.ndarray:
    """int64 [subsets, size], in lexicographic order."""
    return np.array(list(combinations(range(count), size)), np.int64).reshape(-1, size)


def _pair_values(groups: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """[pairs, N]: the relevance of each pair in `groups` [N, size], the pairs in lexicographic order."""
    first, second = _subsets(groups.shape[1], 2).T
    return relevance[groups.T[first], groups.T[second]]


def _mass(pair_values: np.ndarray) -> np.ndarray:
    return pair_values.cumsum(0)[-1]  # strictly in order, as `sum` is not; the last bit can decide a ranking


class _Candidate(NamedTuple):
    mass: float
    group: Group


def _candidates(relevance: np.ndarray, budget: Budget) -> list[Group]:
    """Every linked pair and the best cliques that cannot grow: larger groups first, then the more relevant."""
    linked = (relevance >= LINKED) & ~np.eye(len(relevance), dtype=bool)
    players = np.arange(len(relevance))
    cliques, linked_to_all = players[:, None], linked
    always_kept: list[_Candidate] = []
    full: list[_Candidate] = []
    for size in range(2, budget.largest + 1):
        parent, added = np.nonzero(linked_to_all & (players > cliques[:, -1:]))
        if not len(parent):
            break
        cliques, linked_to_all = np.column_stack([cliques[parent], added]), linked_to_all[parent] & linked[added]
        mass = _mass(_pair_values(cliques, relevance))
        if size == 2:
            always_kept += _listed(mass, cliques)
        ranked = np.argsort(-mass, kind="stable")
        if size < budget.largest:
            ranked = ranked[~linked_to_all[ranked].any(1)]
        elif budget.spread:
            apart = ranked[_first_disjoint(cliques[ranked])]
            always_kept += _listed(mass[apart], cliques[apart])
        # A crowd has thousands of cliques, and only the best few and each player's best can be kept.
        players_best = np.unique(cliques[ranked], return_index=True)[1] // size
        ranked = ranked[np.union1d(np.arange(min(len(ranked), KEPT_CLIQUES)), players_best)]
        full += _listed(mass[ranked], cliques[ranked])

    full.sort(key=lambda clique: (-clique.mass, -len(clique.group), clique.group))
    kept = full[:KEPT_CLIQUES]
    covered = {player for clique in kept for player in clique.group}
    for player in range(len(relevance)):
        if player not in covered and (best := next((clique for clique in full if player in clique.group), None)):
            kept.append(best)
            covered.update(best.group)
    pool = sorted({*kept, *always_kept}, key=lambda entry: (-len(entry.group), -entry.mass, entry.group))
    return [entry.group for entry in pool]


def _first_disjoint(groups: np.ndarray) -> list[int]:
    """Indices into `groups` [N, size]: the first, then each that shares no player with those taken."""
    members = (1 << groups).sum(1)
    taken, remaining = [], np.arange(len(groups))
    while len(remaining):
        taken.append(remaining[0])
        remaining = remaining[members[remaining] & members[remaining[0]] == 0]
    return taken


def _listed(mass: np.ndarray, groups: np.ndarray) -> list[_Candidate]:
    return list(map(_Candidate, mass.tolist(), map(tuple, groups.tolist())))


def _search(candidates: list[Group], relevance: np.ndarray, budget: Budget) -> list[int]:
    """Beam search over lists of candidates, one group longer at each step; the indices of the best list."""
    exact = (relevance * EXACT).astype(np.int64).tolist()
    members = np.array([sum(1 << player for player in group) for group in candidates], np.int64)
    masses = np.array([sum(exact[a][b] for a, b in combinations(group, 2)) for group in candidates], np.int64)
    pair_counts = np.array([_pairs_among(len(group)) for group in candidates], np.int64)
    may_follow = np.triu(np.bitwise_count(members[:, None] & members) <= 1)

    lists = np.empty((1, 0), np.int64)
    grouped = twice = mass = pairs = np.zeros(1, np.int64)  # [B]
    allowed = np.ones((1, len(candidates)), bool)  # [B, N]
    best: list[int] = []
    best_rank: tuple[float, ...] = (0,)
    for _ in range(budget.slots):
        allowed &= (twice[:, None] & members == 0) & (pairs[:, None] + pair_counts <= budget.pairs)
        parent, added = np.nonzero(allowed)
        if not len(parent):
            break
        twice = twice[parent] | grouped[parent] & members[added]
        grouped = grouped[parent] | members[added]
        mass, pairs = mass[parent] + masses[added], pairs[parent] + pair_counts[added]
        beam, rank = _best_lists(grouped, twice, mass / EXACT, pairs, budget.beam)
        parent, added = parent[beam], added[beam]
        grouped, twice, mass, pairs = grouped[beam], twice[beam], mass[beam], pairs[beam]
        lists, allowed = np.column_stack([lists[parent], added]), allowed[parent] & may_follow[added]
        if rank < best_rank:
            best, best_rank = lists[0].tolist(), rank
    return best


def _best_lists(
    grouped: np.ndarray, twice: np.ndarray, mass: np.ndarray, pairs: np.ndarray, count: int
) -> tuple[np.ndarray, tuple[float, ...]]:
    """The best `count` lists in order, and the first one's rank (lower is better).

    The published last criterion is a cost, which between lists that tie on the others grows with pairs, then length.
    """
    left_out, overlap = -np.bitwise_count(grouped).astype(np.int64), np.bitwise_count(twice)
    loss = OVERLAP_PENALTY * overlap - mass
    rough = 1024 * left_out + loss  # never orders two lists wrongly, and spares sorting them all on five keys
    last = min(count, len(rough)) - 1
    contenders = np.flatnonzero(rough <= np.partition(rough, last)[last])
    keys = [key[contenders] for key in (left_out, loss, -mass, overlap, pairs)]
    order = np.lexsort(keys[::-1])[:count]
    return contenders[order], tuple(float(key[order[0]]) for key in keys)


def _filler(groups: list[Group], relevance: np.ndarray, budget: Budget) -> Group | None:
    """A group for an empty slot, of players whom the search left out, however slight their relevance."""
    memberships = np.bincount([player for group in groups for player in group], minlength=len(relevance))
    outside = np.flatnonzero(memberships == 0)
    size = min(budget.largest, ceil(len(outside) / (budget.slots - len(groups))))
    if size >= 2 or not groups:  # with more slots than players, the first group still takes two
        options = outside[_subsets(len(outside), max(size, 2))]
    else:
        options = _subsets(len(relevance), 2)
        options = options[memberships[options].sum(1) == 1]
    spent = sum(_pairs_among(len(group)) for group in groups)
    if not len(options) or spent + _pairs_among(options.shape[1]) > budget.pairs:
        return None
    values = _pair_values(options, relevance)
    mass = _mass(values)
    return tuple(options[np.where(mass == mass.max(), values.min(0), -1).argmax()].tolist())
