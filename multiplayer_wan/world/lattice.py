"""Finds from logged poses whether a game moves on a grid of square cells and turns by whole angles."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat

from multiplayer_wan.settings import Settings
from multiplayer_wan.world.state import States

ROUNDING = 0.03  # of a cell: how far off the grid a logged position may be
YAW_ROUNDING = 0.5  # degrees
MOST_CELLS_A_MOVE = 4  # in a usual frame; a finer grid is only the precision of the log
HEADINGS = (1, 2, 4, 8)


class Lattice(Settings):
    """Players stand at `offset + step * (whole, whole)`, and their yaw is a multiple of `yaw_step`."""

    step: PositiveFloat  # game units
    offset: tuple[float, float]
    yaw_step: PositiveFloat  # degrees

    @property
    def headings(self) -> int:
        return round(360 / self.yaw_step)

    def cell(self, position: np.ndarray) -> np.ndarray:
        """int [..., 2]: the nearest cell to positions [..., 2 or 3]."""
        return np.rint((position[..., :2] - self.offset) / self.step).astype(int)

    def snapped(self, position: np.ndarray) -> np.ndarray:
        """Positions [..., 3] in the middle of their cells."""
        return np.concatenate([self.place(self.cell(position)), position[..., 2:]], -1)

    def place(self, cell: np.ndarray) -> np.ndarray:
        """[..., 2]: the x and y of cells."""
        return cell * self.step + self.offset

    def heading(self, yaw: np.ndarray) -> np.ndarray:
        """int [...]: the nearest heading, counted anticlockwise from +X."""
        return np.rint(yaw / self.yaw_step).astype(int) % self.headings


def find_lattice(episodes: Sequence[States]) -> Lattice | None:
    """None if movement or turning is continuous, or if nobody moves."""
    positions, yaws, moves = [np.zeros((0, 2))], [np.zeros(0)], [np.zeros((0, 2))]
    for states in episodes:
        known = states.alive & states.logged
        positions.append(states.position[known][:, :2])
        yaws.append(states.yaw[known])
        moves.append(np.diff(states.position[..., :2], axis=1)[known[:, 1:] & known[:, :-1]])
    position, yaw, move = np.concatenate(positions), np.concatenate(yaws), abs(np.concatenate(moves))
    yaw_step = next((360 / n for n in HEADINGS if (abs(_remainder(yaw, 360 / n)) <= YAW_ROUNDING).all()), None)
    if yaw_step is None or not move.any():
        return None
    usual = np.median(move[move > 2 * ROUNDING * np.quantile(move[move > 0], 0.99)])
    gaps = np.diff(np.sort(position, axis=0), axis=0)
    for cells in range(1, MOST_CELLS_A_MOVE + 1):
        step = gaps.sum() / np.rint(gaps * cells / usual).sum().clip(1)  # the whole span averages the rounding out
        offset = _remainder(position[0] + np.median(_remainder(position - position[0], step), axis=0), step)
        if step < (1 + 2 * ROUNDING) * usual and (abs(_remainder(position - offset, step)) <= ROUNDING * step).all():
            return Lattice(step=step, offset=offset.tolist(), yaw_step=yaw_step)
    return None


def _remainder(values: np.ndarray, step: float) -> np.ndarray:
    """From the nearest multiple of `step`."""
    return values - step * np.rint(values / step)
