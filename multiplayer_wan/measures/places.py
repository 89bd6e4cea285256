"""Do views show the same where they show the same place? P is players, n is frames and K is places.

A place is a body-sized square of the ground or the level. Its look is its mean colour, which no turn of a view alters.
"""

import math
from dataclasses import replace

import numpy as np

from multiplayer_wan.measures.likeness import mean_colours, squared_distances, varied
from multiplayer_wan.measures.windows import Cameras, Windows
from multiplayer_wan.world.sight import places_shown, surface_table, surfaces_seen

SAME_LOOK, CHANGE = 16.0, 26.0  # distances in RGB between two looks
CHANCE_SECONDS = 10.0
GLANCE_SECONDS = 0.25  # a look must last for three glances, so that a passing flash is no change
COMMON = 0.25  # of all that the views show: a look that fills more is plain ground
SURVEY_VIEWS, SURVEY_SIZE, MOST_PLACES, MOST_LOOKS = 3000, (24, 24), 1500, 64
WINDOWS_AT_ONCE = 2**17


class Places:
    """The places that can change: those that do in a rollout's real footage, and others that look like them."""

    def __init__(self, real: np.ndarray, cameras: Cameras, live: np.ndarray) -> None:
        fps, self._shape = cameras.game.fps, live.shape
        glances = np.arange(0, live.shape[1], max(1, round(GLANCE_SECONDS * fps), live.size // SURVEY_VIEWS))
        survey = replace(cameras, states=cameras.states[glances])
        centres, sides = _squares(survey, live[:, glances])
        windows = _sightings(survey, centres, sides, live[:, glances])
        glanced = _looks(real, replace(windows, frame=glances[windows.frame]))
        chosen, self._known = _changeable(_by_place(glanced, windows, (len(real), len(glances), len(centres))))
        self.centres = centres[chosen]
        self._windows = _sightings(cameras, self.centres, sides[chosen], live)
        self.real_looks = self.looks(real)
        frames, apart = np.arange(live.shape[1]), min(round(CHANCE_SECONDS * fps), live.shape[1] // 2)
        self._far = np.where(frames + apart < len(frames), frames + apart, frames - apart)

    def looks(self, frames: np.ndarray) -> np.ndarray:
        """float32 [P, n, K, 3]; NaN where a view does not show the place, or a player is in the way."""
        return _by_place(_looks(frames, self._windows), self._windows, (*self._shape, len(self.centres)))

    def count(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        """For each measure, int [2, n]: the pairs of views that agree on a place, and all pairs."""
        looks, real = self.looks(frames), self.real_looks
        seen = np.isfinite(real[..., 0])
        # Or two views of the same grey blur would agree.
        possible = is_same(looks, real)
        possible[seen] |= _is_among(looks[seen], self._known)
        counts = {}
        for name, when in (("agreement", np.arange(self._shape[1])), ("agreement_chance", self._far)):
            counts[name] = np.zeros((2, len(when)), int)
            for view in range(1, len(looks)):
                other, frame, place = np.nonzero(seen[view] & seen[:view, when])
                ours, theirs = (view, frame, place), (other, when[frame], place)
                # Real views differ where one has a gun or a shadow in the way, which is not the model's doing.
                fair = is_same(real[ours], real[theirs]) | (name == "agreement_chance")
                agree = fair & is_same(looks[ours], looks[theirs]) & possible[ours] & possible[theirs]
                counts[name] += [np.bincount(frame[part], minlength=len(when)) for part in (agree, fair)]
        return counts


def is_same(looks: np.ndarray, others: np.ndarray, within: float = SAME_LOOK) -> np.ndarray:
    difference = looks - others
    return np.einsum("...i,...i", difference, difference) <= within**2


def _is_among(looks: np.ndarray, known: np.ndarray) -> np.ndarray:
    return squared_distances(looks, known).min(1, initial=np.inf) <= SAME_LOOK**2


def _squares(cameras: Cameras, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places that anybody sees: centres [K, 3] and half sides [K, 2, 3]."""
    states, game, level = cameras.states, cameras.game, cameras.level
    width = math.sqrt(math.prod(game.body_or_person.footprint))
    points, known = places_shown(states, game, SURVEY_SIZE, level)
    known &= live[..., None]
    # In step with a player, so that a game of cells has a place for each cell.
    origin = states.position[np.unravel_index(live.argmax(), live.shape)] * (1, 1, 0)
    cells = ((points[known] - origin) / width).round().astype(np.int64)
    firsts = np.unique(cells @ (1 << 42, 1 << 21, 1), return_index=True)[1]
    firsts = np.random.default_rng(0).permutation(firsts)[:MOST_PLACES]
    if game.camera.is_top_down or level is None:
        return origin + cells[firsts] * width, np.tile(np.eye(2, 3) * width / 2, (len(firsts), 1, 1))
    triangles = surfaces_seen(level, states, game.camera, SURVEY_SIZE)[known][firsts]
    return points[known][firsts], surface_table(level, 1.0)[triangles, 4:10].reshape(-1, 2, 3) * width / 2


def _sightings(cameras: Cameras, centres: np.ndarray, sides: np.ndarray, live: np.ndarray) -> Windows:
    parts, step = [], max(1, WINDOWS_AT_ONCE // (len(live) * max(1, len(centres))))
    for first in range(0, live.shape[1], step):
        part = replace(cameras, states=cameras.states[first : first + step])
        windows = part.windows(centres[None, None], sides)
        windows = windows[part.can_judge(windows) & live[:, first : first + step, None]]
        windows = windows[windows.is_clear_of(part.bodies())]
        parts.append(replace(windows, frame=first + windows.frame))
    return Windows.joined(parts)


def _looks(frames: np.ndarray, windows: Windows) -> np.ndarray:
    return np.concatenate([mean_colours(batch.patches(frames)) for batch in windows.batches()])


def _by_place(looks: np.ndarray, windows: Windows, shape: tuple[int, ...]) -> np.ndarray:
    table = np.full((*shape, 3), np.nan, np.float32)
    table[windows.view, windows.frame, windows.subject] = looks
    return table


def _changeable(looks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From glances [P, n, K, 3]: bool [K], and the looks [L, 3] between which places change."""
    steady = is_same(looks[:, 1:], looks[:, :-1], SAME_LOOK / 2)
    lasting = steady[:, 1:] & steady[:, :-1]
    place, held = np.nonzero(lasting)[2], looks[:, 1:-1][lasting]
    usual = np.full((looks.shape[2], 3), np.nan, np.float32)
    usual[place] = held
    changes = np.isin(np.arange(len(usual)), place[~is_same(held, usual[place], CHANGE)])
    known = held[changes[place]]
    known = known[varied(known, MOST_LOOKS)]
    rare = known[(squared_distances(held, known) <= SAME_LOOK**2).sum(0) <= COMMON * len(held)]
    return changes | _is_among(usual, rare), known
