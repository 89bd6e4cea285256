"""The contents of `simulator.json`: the networks' sizes, and what was counted in the logs."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from multiplayer_wan.settings import Settings, read_json
from multiplayer_wan.world.game import Body, Game
from multiplayer_wan.world.lattice import Lattice


class Sizes(Settings):
    width: PositiveInt = 48  # of every hidden layer
    cells: int = Field(default=128, ge=4, le=1024)  # along each side of the grids of `Places`


class Move(Settings):
    """What a player who has this heading and gives these inputs does, if nothing is in the way."""

    heading: int
    inputs: tuple[float, ...]  # buttons, then axes
    cells: tuple[int, int]  # along x and along y
    turn: int  # headings, anticlockwise


class Shot(Settings):
    """A place where a button hits another player."""

    button: NonNegativeInt
    cells: tuple[int, int]  # ahead of whoever presses it, and to either side
    odds: PositiveFloat


class Grid(Settings):
    lattice: Lattice
    moves: tuple[Move, ...] = Field(min_length=1)  # other inputs do as the first of those that are most like them
    floor: tuple[tuple[int, int], ...] = Field(min_length=1)  # the cells where somebody has stood
    players_block: bool
    shots: tuple[Shot, ...]


class SimulatorConfig(Settings):
    format_version: Literal[1] = 1
    game: Game
    sizes: Sizes = Sizes()
    senses_level: bool  # whether it was trained with a mesh

    body: Body
    eye_height: float
    speed: PositiveFloat  # a brisk move, in game units a frame
    axis_scales: tuple[PositiveFloat, ...]
    centre: tuple[float, float, float]  # of the places where players were
    reach: PositiveFloat  # from the centre to the side of a square around those places
    pitch_range: tuple[float, float]
    grid: Grid | None = None  # if set, its rules decide moves and shots, in place of the networks

    spawns: tuple[tuple[float, float, float, float], ...] = Field(min_length=1)  # x, y, z, yaw
    respawn_chances: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(min_length=1)  # by frames dead
    starting_speed: NonNegativeFloat = 0  # forwards, in game units a frame, in a game whose players start rolling
    spawn_health: PositiveFloat
    most_health: PositiveFloat
    damages: tuple[float, ...] = Field(min_length=1)  # the health that one event can take; healing is negative
    least_risk: NonNegativeFloat = 0  # events a second from one cause; a rate below it counts as none
    kill_score: float
    accident_score: float  # for a death that is nobody else's doing

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_json(path), path)
