"""Whether a patch shows a player, by comparison with patches of the real footage. Patches are [N, pixels, 3]."""

import numpy as np

from multiplayer_wan.measures.windows import SIDE

FIGURES, GROUNDS = 48, 64  # examples that are kept
LEAST_CONTRAST = 12.0  # distance in RGB between a figure and its ground
SHAPE_SHARE = 0.65  # of what a silhouette explains of a typical real player, marks aside

_FROM_CENTRE = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)).ravel() / SIDE
MIDDLE, CORNERS = _FROM_CENTRE < 0.25, _FROM_CENTRE > 0.53


class Likeness:
    """A player is a real player's silhouette in any colour on any ground, if that fits better than any empty patch."""

    def __init__(self, players: np.ndarray, empty: np.ndarray, turns: bool) -> None:
        """`turns`: a patch may lie any way up."""
        examples = _turned(players[np.linspace(0, len(players) - 1, FIGURES).astype(int)], turns)
        ground = np.median(examples[:, CORNERS], 1)[:, None]
        suit = np.median(examples[:, MIDDLE], 1)[:, None] - ground
        masks = (((examples - ground) * suit).sum(-1) / np.square(suit).sum(-1).clip(1)).clip(0, 1)
        self._cover = masks.mean(1)
        masks -= self._cover[:, None]
        self._spread = np.linalg.norm(masks, axis=1).clip(1e-3)
        self._masks = masks / self._spread[:, None]
        # What two flat colours leave unexplained: eyes, shading, outlines.
        marks = _centred(examples) - self._masks[..., None] * (self._masks[:, None] @ examples)
        self._marks = _flat(marks) / np.linalg.norm(_flat(marks), axis=1, keepdims=True).clip(1e-3)
        self._empty = _flat(_turned(empty[varied(_flat(empty), GROUNDS)], turns))
        self._least_shape = SHAPE_SHARE * np.median(self._fit(players)[0])

    def __call__(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """bool [N]: whether each has a player's shape; and for those that have, the suit's and the ground's colour."""
        variation, flat = _variation(patches), _flat(patches)
        as_empty = squared_distances(flat, self._empty).min(1, initial=np.inf)
        # Most patches are flat or plainly empty, and need no fitting.
        at = np.flatnonzero((variation > SIDE**2 * (LEAST_CONTRAST / 4) ** 2) & (as_empty > 0.05 * variation))
        shape, as_player, suit, ground = self._fit(patches[at])
        found = (shape >= self._least_shape) & (as_player < as_empty[at])
        found &= np.linalg.norm(suit - ground, axis=1) >= LEAST_CONTRAST
        return np.isin(np.arange(len(patches)), at[found]), suit[found], ground[found]

    def strength_of(self, real: np.ndarray, patches: np.ndarray) -> np.ndarray:
        """[N]: how strongly each patch has the pattern of its real one; 0 if it is more like a flat or empty patch."""
        error, pattern = np.square(_flat(patches - real)).sum(1), _variation(real).clip(1)
        as_empty = squared_distances(_flat(patches), self._empty).min(1, initial=np.inf)
        strength = np.vecdot(_flat(patches), _flat(_centred(real))) / pattern
        return np.where(error < np.minimum(as_empty, pattern / 2), strength, 0)

    def _fit(self, patches: np.ndarray) -> tuple[np.ndarray, ...]:
        """With the best example: the share that its silhouette explains, the squared error, and the two colours."""
        along = np.ascontiguousarray(patches.transpose(2, 0, 1)) @ self._masks.T
        by_shape, by_marks = np.square(along).sum(0), np.square((_flat(patches) @ self._marks.T).clip(0))
        rows, best = np.arange(len(patches)), (by_shape + by_marks).argmax(1)
        contrast = (along[:, rows, best] / self._spread[best]).T
        ground = mean_colours(patches) - contrast * self._cover[best, None]
        explained, unmarked = by_shape[rows, best], _variation(patches) - by_marks[rows, best]
        return explained / unmarked.clip(1), unmarked - explained, ground + contrast, ground


def mean_colours(patches: np.ndarray) -> np.ndarray:
    return np.full(SIDE**2, SIDE**-2, np.float32) @ patches


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows)[:, None] - 2 * rows @ others.T + np.vecdot(others, others)


def varied(rows: np.ndarray, count: int) -> list[int]:
    """Up to `count` indices, each of the row that is least like those before it."""
    chosen, distance, lengths = [], np.full(len(rows), np.inf), np.vecdot(rows, rows)
    for _ in range(min(count, len(rows))):
        chosen.append(last := int(distance.argmax()))
        distance = np.minimum(distance, lengths - 2 * (rows @ rows[last]) + lengths[last])
    return chosen


def _turned(patches: np.ndarray, turns: bool) -> np.ndarray:
    squares = patches.reshape(-1, SIDE, SIDE, 3)
    turned = [np.rot90(squares, quarters, (1, 2)) for quarters in range(4 if turns else 1)]
    return np.concatenate(turned).reshape(-1, SIDE**2, 3)


def _flat(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(-1, SIDE**2 * 3)


def _centred(patches: np.ndarray) -> np.ndarray:
    return patches - mean_colours(patches)[:, None]


def _variation(patches: np.ndarray) -> np.ndarray:
    return np.vecdot(_flat(patches), _flat(patches)) - SIDE**2 * np.square(mean_colours(patches)).sum(1)
