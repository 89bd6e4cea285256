"""Where the bots can walk, how to get there, and where they have been."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from multiplayer_wan.footage.record.level import Sector
from multiplayer_wan.footage.record.match import BODY

CELL = BODY.radius  # so a body covers three cells by three
DISTRICT = 8 * CELL  # visits are counted in squares this wide
HIGHEST_STEP = 24


class Navigation:
    """The cells that a player fits in. `places` is float64 [cells, 3], where the feet would be."""

    def __init__(self, sectors: Sequence[Sector]) -> None:
        corners = np.concatenate([sector.lines for sector in sectors]).reshape(-1, 2)
        xs, ys = (np.arange(axis.min(), axis.max(), CELL) for axis in corners.T)
        centres = np.stack(np.meshgrid(xs, ys, indexing="ij"), -1) + CELL / 2
        floor, ceiling = np.full(centres.shape[:2], np.inf), np.full(centres.shape[:2], -np.inf)
        for sector in sectors:
            low, high = sector.lines.min((0, 1)), sector.lines.max((0, 1))
            box = tuple(
                slice(*np.searchsorted(axis, (a - CELL, b))) for axis, a, b in zip((xs, ys), low, high, strict=True)
            )
            inside = sector.contains(centres[box])
            floor[box][inside], ceiling[box][inside] = sector.floor, sector.ceiling
        # A body stands on the highest floor that it touches.
        floor = sliding_window_view(np.pad(floor, 1, constant_values=np.inf), (3, 3)).max((2, 3))
        ceiling = sliding_window_view(np.pad(ceiling, 1, constant_values=-np.inf), (3, 3)).min((2, 3))
        walkable = ceiling - floor >= BODY.height

        self.places = np.column_stack([centres[walkable], floor[walkable]])
        cells = {(i, j): cell for cell, (i, j) in enumerate(np.argwhere(walkable).tolist())}
        self._onward = [
            [
                cells[near]
                for near in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1))
                if near in cells and floor[near] - floor[i, j] <= HIGHEST_STEP
            ]
            for i, j in cells
        ]
        self._visits: dict[tuple[float, float], int] = {}

    def visit(self, x: float, y: float, frames: int = 1) -> None:
        district = (x // DISTRICT, y // DISTRICT)
        self._visits[district] = self._visits.get(district, 0) + frames

    def neglected_place(self, random: np.random.Generator) -> np.ndarray:
        """The least visited of a few places. It then counts as visited, in case it cannot be reached."""
        options = random.choice(self.places, 12)
        place = min(options, key=lambda place: self._visits.get((place[0] // DISTRICT, place[1] // DISTRICT), 0))
        self.visit(place[0], place[1], frames=10)
        return place

    def route(self, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """float64 [steps, 2]: a shortest walk between two feet positions, or to as near the goal as one can get."""
        first, last = (int(self._remoteness(slice(None), end).argmin()) for end in (start, goal))
        came_from, reached = {first: first}, [first]
        for cell in reached:
            if cell == last:
                break
            for near in self._onward[cell]:
                if near not in came_from:
                    came_from[near] = cell
                    reached.append(near)
        walk = [reached[self._remoteness(reached, goal).argmin()]]
        while walk[-1] != first:
            walk.append(came_from[walk[-1]])
        return self.places[walk[::-1], :2]

    def _remoteness(self, cells: slice | list[int], feet: np.ndarray) -> np.ndarray:
        return abs(self.places[cells] - feet) @ (1, 1, 4)  # height counts more: the top of a ledge is not its foot
