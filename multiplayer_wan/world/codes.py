"""Shares a fixed pool of player codes among more players than it holds. P is players and n is frames."""

import numpy as np


def assign_codes(membership: np.ndarray, pool: int, previous: np.ndarray | None = None) -> np.ndarray:
    """int64 [P]: `previous`, with few changes, such that group-mates have different codes wherever the pool allows.

    `membership` is bool [slots, P], or [n, slots, P] for codes that suit several frames at once.
    """
    players = np.arange(membership.shape[-1])
    start = np.array(players % pool if previous is None else previous, np.int64)
    if len(players) <= pool or pool == 1:
        return start
    groups = membership.reshape(-1, len(players))
    mates = (groups.T @ groups & (players[:, None] != players)).astype(np.int64)

    # Tabu search: make the change that ends the most clashes, but never give a player the same code twice, which
    # leads out of the dead ends where no single change helps.
    codes, best, fewest = start.copy(), start, np.inf
    tried = np.zeros((len(players), pool), bool)
    for _ in range(4 * len(players)):
        holds = codes[:, None] == np.arange(pool)
        clashes_with = mates @ holds  # [P, pool]
        clashes = clashes_with[holds]
        if clashes.sum() < fewest:
            best, fewest = codes.copy(), clashes.sum()
        tried |= holds
        player, code = np.nonzero((clashes > 0)[:, None] & ~tried)
        if not len(player):
            break
        # Among equal changes, prefer a player who has changed already, then the rarest code.
        added_clashes = clashes_with[player, code] - clashes[player]
        move = np.lexsort((holds.sum(0)[code], (codes == start)[player], added_clashes))[0]
        codes[player[move]] = code[move]
    return best
