"""A game's description: the contents of `game.yaml`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from multiplayer_wan.settings import Settings, read_yaml

MAX_PLAYERS = 32


class Camera(Settings):
    """Fields of view in degrees. `shear` is for engines that look up and down by sliding the picture."""

    horizontal_fov: float = Field(default=90.0, gt=0, lt=180)
    vertical_fov: float = Field(default=58.72, gt=0, lt=180)
    pitch: Literal["rotate", "shear"] = "rotate"


class Body(Settings):
    """A player's size, in game units."""

    radius: PositiveFloat
    height: PositiveFloat


class Game(Settings):
    name: str
    fps: float = Field(gt=0, le=240)
    buttons: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()
    camera: Camera = Camera()
    body: Body | None = None
    metres_per_unit: PositiveFloat = 1.0
    level: str | None = None  # a mesh file, relative to game.yaml
    caption: str = ""

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [name.strip().lower() for name in (*self.buttons, *self.axes)]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"'{repeated[0]}' is listed twice among the buttons and axes")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_yaml(path), path)
