"""The published choice of groups, written as slowly and plainly as it is stated, to test the fast one against."""

from collections import Counter
from itertools import combinations
from math import ceil, floor, fsum, log2

PUBLISHED_CONSTANTS = {4: 109, 6: 111, 8: 111, 10: 195}


def literal_groups(relevance):
    players, constant = len(relevance), PUBLISHED_CONSTANTS[len(relevance)]
    everyone, slots = range(players), ceil(log2(players))
    limit = 315 * (440 * players * constant + constant**2)
    budget = floor((limit - 315 * (2200 * players + 85 * slots + 36)) / 6098400)
    largest = max(size for size in range(players + 1) if size * (size - 1) <= budget)

    def values(group):
        return [relevance[a][b] for a, b in combinations(group, 2)]

    def mass(group):
        total = 0.0
        for value in values(group):
            total += value
        return total

    def memberships(groups):
        return Counter(player for group in groups for player in group)

    def pairs(groups):
        return {pair for group in groups for pair in combinations(group, 2)}

    def cost(groups):
        counts = memberships(groups)
        tokens = 2200 * counts.total() + 2640 * (players - len(counts)) + 85 * len(groups) + 36
        return 315 * tokens + 210 * (slots - len(groups)) + 12196800 * len(pairs(groups))

    def allowed(groups):
        return (
            all(len({*a} & {*b}) <= 1 for a, b in combinations(groups, 2))
            and max(memberships(groups).values()) <= 2
            and 2 * len(pairs(groups)) <= budget
            and cost(groups) <= limit
        )

    def rank(groups):
        counts, total = memberships(groups), fsum(relevance[a][b] for a, b in pairs(groups))
        overlap = counts.total() - len(counts)
        return -len(counts), -(total - 0.15 * overlap), -total, overlap, cost(groups)

    def can_grow(clique):
        others = (other for other in everyone if other not in clique)
        return len(clique) < largest and any(all(relevance[other][p] >= 0.3 for p in clique) for other in others)

    cliques = [c for size in range(2, largest + 1) for c in combinations(everyone, size) if min(values(c)) >= 0.3]
    full = sorted((c for c in cliques if not can_grow(c)), key=lambda c: (-mass(c), -len(c), c))
    kept = full[:32]
    for player in everyone:
        if player not in memberships(kept):
            kept += [clique for clique in full if player in clique][:1]
    pool = sorted({*kept, *(c for c in cliques if len(c) == 2)}, key=lambda c: (-len(c), -mass(c), c))

    beam, produced = [[]], []
    for _ in range(slots):
        longer = ([*old, new] for old in beam for new in pool[pool.index(old[-1]) + 1 if old else 0 :])
        beam = sorted(filter(allowed, longer), key=rank)[:300]
        produced += beam
    groups = min(produced, key=rank, default=[])

    while len(groups) < slots:
        counts = memberships(groups)
        outside = [player for player in everyone if player not in counts]
        size = min(largest, ceil(len(outside) / (slots - len(groups))))
        options = [tuple(sorted((a, b))) for a in outside for b in everyone if counts[b] == 1]
        options = list(combinations(outside, size)) if size >= 2 else options
        options.sort(key=lambda option: (-mass(option), -min(values(option)), option))
        if not (fitting := [option for option in options if allowed([*groups, option])]):
            break
        groups = [*groups, fitting[0]]
    return groups
