"""Are players drawn where the poses put them, and nowhere else? P is players and n is frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import ImageColor

from multiplayer_wan.measures.likeness import Likeness
from multiplayer_wan.measures.windows import Cameras, Windows

SOLID, VISIBLE = 2 / 3, 0.4  # of a real suit's contrast with the ground: to count as drawn, and as a ghost
SAME_COLOUR = 10.0  # distance in RGB within which two players' suits cannot be told apart
TRAIL_SECONDS, TRAIL_STEPS = 0.5, 4
LEAST_CHANGE = 4.0  # out of 255: the mean by which a ghost differs from the real picture
EXAMPLES = 2000  # patches of the real footage, of players and of empty places
FRAMES_AT_ONCE = 64


class Players:
    """Where a rollout's players are in each view, and what they look like in its real footage."""

    def __init__(self, real: np.ndarray, cameras: Cameras, colours: Sequence[str] | None, live: np.ndarray) -> None:
        self._real, self._cameras, self._live = real, cameras, live
        self._bodies = cameras.bodies()
        shown = self._in_view(self._bodies)
        self._shown = shown[shown.is_clear_of(self._bodies, only_nearer=True)]
        lags = np.unique(np.linspace(1, max(1, TRAIL_SECONDS * cameras.game.fps), TRAIL_STEPS).round().astype(int))
        self._trails = self._vacant(Windows.joined([self._in_view(cameras.bodies(lag)) for lag in lags]))
        self._lattice = _lattice(cameras)
        self._likeness = self._learn_likeness() if len(self._shown) else None
        self._suits = self._learn_suits(colours)

    def count(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        """For each measure, int [2, n]: the cases that count towards it, and all its cases."""
        shown, players = self._shown, len(frames)
        own, (suits, grounds) = shown.view == shown.subject, self._figures(frames, shown)
        # A suit of the wrong colour is solid, too, if it stands out as the right one would.
        right = np.linalg.norm(self._suits[shown.subject + players * own] - grounds, axis=1).clip(1)
        contrast = np.fmax(self._contrast(suits, grounds), np.linalg.norm(suits - grounds, axis=1) / right)
        # A textured player, or one on a busy ground, fits no silhouette, but can still match the real picture.
        as_real = (contrast < SOLID) & (self._resemblance(frames) >= SOLID)
        drawn = (contrast >= SOLID) | as_real
        nearest = np.nan_to_num(np.linalg.norm(suits[:, None] - self._suits[:players], axis=-1), nan=np.inf).argmin(1)
        coloured = np.linalg.norm(self._suits[nearest] - self._suits[shown.subject], axis=-1) <= SAME_COLOUR

        def tally(passes: np.ndarray, cases: np.ndarray) -> np.ndarray:
            parts = passes & cases, cases
            return np.stack([np.bincount(shown.frame[part], minlength=frames.shape[1]) for part in parts])

        judged = self._live & (self._likeness is not None)
        return {
            "others_drawn": tally(drawn, ~own),
            "others_coloured": tally(coloured | as_real, drawn & ~own),
            "own_drawn": tally(drawn, own),
            "ghost_rate": np.stack([self._haunted(frames).sum(0), judged.sum(0)]),
        }

    def _haunted(self, frames: np.ndarray) -> np.ndarray:
        """bool [P, n]: whether a player is drawn where one lately stood, or in an empty cell of the lattice."""
        haunted = np.zeros_like(self._live)

        def search(windows: Windows) -> None:
            suspects = windows[self._contrast(*self._figures(frames, windows)) >= VISIBLE]
            ghosts = self._vacant(suspects[self._contrast(*self._figures(self._real, suspects)) < VISIBLE])
            haunted[ghosts.view, ghosts.frame] = True

        search(self._trails)
        probes = self._lattice[:, None] + np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)]) * _cell(self._cameras) / 6
        across, down = np.moveaxis(probes.astype(int), -1, 0)
        for first in range(0, frames.shape[1], FRAMES_AT_ONCE):
            span = slice(first, first + FRAMES_AT_ONCE)
            change = abs(frames[:, span, down, across].astype(np.int16) - self._real[:, span, down, across])
            changed = np.einsum("pnkij->pnk", change) > LEAST_CHANGE * probes.shape[1] * 3
            view, frame, cell = np.nonzero(changed & (self._live & ~haunted)[:, span, None])
            search(self._on_lattice(view, first + frame, cell))
        return haunted

    def _contrast(self, suits: np.ndarray, grounds: np.ndarray) -> np.ndarray:
        """Each figure's contrast over that of the real suit of the nearest hue, or 0 where there is no figure."""
        known = self._suits[np.isfinite(self._suits[:, 0])]
        contrast = np.zeros(len(suits))
        if len(known):
            found = np.isfinite(suits[:, 0])
            ours, theirs = (suits - grounds)[found], known - grounds[found, None]
            lengths = np.linalg.norm(theirs, axis=-1).clip(1)
            nearest = (np.vecdot(theirs, ours[:, None]) / lengths).argmax(1)
            contrast[found] = np.linalg.norm(ours, axis=1) / lengths[np.arange(len(ours)), nearest]
        return contrast

    def _resemblance(self, frames: np.ndarray) -> np.ndarray:
        if self._likeness is None:
            return np.zeros(0)
        pairs = ((batch.patches(self._real), batch.patches(frames)) for batch in self._shown.batches())
        return np.concatenate([self._likeness.strength_of(*pair) for pair in pairs])

    def _figures(self, frames: np.ndarray, windows: Windows) -> np.ndarray:
        """[2, N, 3]: the colours of the suit and of the ground; NaN where no player's shape is."""
        parts = []
        for batch in windows.batches():
            parts.append(np.full((2, len(batch), 3), np.nan, np.float32))
            if self._likeness:
                found, *colours = self._likeness(batch.patches(frames))
                parts[-1][:, found] = colours
        return np.concatenate(parts, 1)

    def _learn_likeness(self) -> Likeness:
        random, shown = np.random.default_rng(0), self._shown
        empty = [self._trails[random.permutation(len(self._trails))[:EXAMPLES]]]
        if len(self._lattice):
            view, frame = random.choice(np.argwhere(self._live), EXAMPLES).T
            empty.append(
                self._vacant(self._on_lattice(view, frame, random.integers(len(self._lattice), size=EXAMPLES)))
            )
        # A player's own body is in every frame, and would crowd out the other examples.
        own = shown.view == shown.subject
        others = random.permutation(np.flatnonzero(~own))[:EXAMPLES]
        examples = np.r_[others, random.permutation(np.flatnonzero(own))[: 1 + len(others) // 4]]
        patches = shown[examples].patches(self._real), Windows.joined(empty).patches(self._real)
        return Likeness(*patches, turns=self._cameras.game.camera.is_top_down)

    def _learn_suits(self, colours: Sequence[str] | None) -> np.ndarray:
        """[2 * P, 3]: each player's colour to the others, then to themselves. The logs speak for those never seen."""
        shown, players = self._shown, len(self._real)
        suits = np.full((2 * players, 3), np.nan, np.float32)
        if colours:
            suits[:players] = [ImageColor.getrgb(colour) for colour in colours]
        seen = self._figures(self._real, shown)[0]
        rows = np.where(np.isfinite(seen[:, 0]), shown.subject + players * (shown.view == shown.subject), -1)
        for row in np.unique(rows[rows >= 0]):
            suits[row] = np.median(seen[rows == row], 0)
        return suits

    def _in_view(self, windows: Windows) -> Windows:
        return windows[self._cameras.can_judge(windows) & self._live[..., None]]

    def _vacant(self, windows: Windows) -> Windows:
        return windows[windows.is_clear_of(self._bodies)]

    def _on_lattice(self, view: np.ndarray, frame: np.ndarray, cell: np.ndarray) -> Windows:
        """The viewer's own window, moved to a cell."""
        return replace(self._bodies[view, frame, view], centre=self._lattice[cell])


def _cell(cameras: Cameras) -> np.ndarray:
    """A body's width in pixels, across and down a top-down picture."""
    return min(cameras.game.body_or_person.footprint) * np.divide(cameras.size[::-1], cameras.game.camera.extent or 1)


def _lattice(cameras: Cameras) -> np.ndarray:
    """float32 [cells, 2]: points a body's width apart, in step with the viewer. Only a top-down picture has any."""
    # Bodies smaller than a pixel cannot be judged, and their lattice could fill the memory.
    if not cameras.game.camera.is_top_down or _cell(cameras).max() < 1:
        return np.zeros((0, 2), np.float32)
    lines = [
        np.arange((anchor * length - step / 4) % step + step / 4, length - step / 4, step)
        for anchor, length, step in zip(cameras.game.camera.anchor, cameras.size[::-1], _cell(cameras), strict=True)
    ]
    return np.stack(np.meshgrid(*lines), -1, dtype=np.float32).reshape(-1, 2)
