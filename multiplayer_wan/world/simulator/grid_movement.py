"""Movement from cell to cell, by rules that were counted in the logs. Cells are complex numbers."""

import numpy as np
import torch
from torch import Tensor, nn

from multiplayer_wan.world.game import Body
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import senses
from multiplayer_wan.world.simulator.config import Grid
from multiplayer_wan.world.simulator.parts import Bodies, spatial
from multiplayer_wan.world.world_state import FADING, faded


class GridMovement(nn.Module):
    """Stands in for `Movement`, and has no weights."""

    def __init__(self, grid: Grid, body: Body) -> None:
        super().__init__()
        self._grid, self._body, self._floor = grid, body, np.array(grid.floor) @ [1, 1j]
        self._headings, self._inputs, steps, self._turns = (
            np.array([getattr(move, name) for move in grid.moves]) for name in ("heading", "inputs", "cells", "turn")
        )
        self._steps = steps @ [1, 1j]

    def forward(
        self, bodies: Bodies, inputs: Tensor, level: Level | None, around: senses.Surroundings | None = None
    ) -> Bodies:
        lattice, position, alive = self._grid.lattice, bodies.position.numpy(), bodies.alive.numpy() > 0
        heading, here = lattice.heading(bodies.yaw.numpy()), lattice.cell(position) @ [1, 1j]
        unlike = abs(inputs.numpy()[..., None, :] - self._inputs).sum(-1)
        move = np.where(self._headings == heading[..., None], unlike, np.inf).argmin(-1)
        wish = self._steps[move] * alive
        wish *= self._has_floor(here, here + wish)
        if level:
            wish *= senses.is_clear(level, self._body, position, wish * lattice.step)
        taken = (_in_turn(here, wish, alive) if self._grid.players_block else wish) * lattice.step
        step = spatial(torch.from_numpy(taken)).float()
        return bodies._replace(
            position=bodies.position + step,
            velocity=step,
            yaw=torch.tensor((heading + self._turns[move]) * lattice.yaw_step, dtype=torch.float32),
            age=bodies.age + 1,
            traces=faded(bodies.traces, inputs, torch.from_numpy(FADING)),
        )

    def _has_floor(self, here: np.ndarray, there: np.ndarray) -> np.ndarray:
        """Whoever was put off the floor may walk towards it."""
        allowed = np.isin(there, self._floor)
        before, after = (abs(cells[~allowed, None] - self._floor).min(-1) for cells in (here, there))
        allowed[~allowed] = after < before
        return allowed


def _in_turn(here: np.ndarray, wish: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """[W, P]: the moves that are left when players go one by one, each into a cell that is empty by then."""
    cells = here.copy()
    for player in range(here.shape[1]):
        taken = ((cells == (here + wish)[:, player, None]) & alive).any(1)
        cells[:, player] += wish[:, player] * ~taken
    return cells - here
