"""A game's description: the contents of `game.yaml`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from multiplayer_wan.settings import Settings, read_yaml
from multiplayer_wan.world.controls import Control

MAX_PLAYERS = 32
MAX_INPUTS = 512  # buttons, and axes
BODY_RADIUS, BODY_HEIGHT = 0.4, 1.8  # metres, for games that state no body
PERSPECTIVE_KEYS, TOP_DOWN_KEYS = ("horizontal_fov", "vertical_fov", "pitch", "offset"), ("extent", "anchor", "turns")

Length = Annotated[float, Field(ge=1e-6, le=1e6)]
Offset = Annotated[float, Field(ge=-1e6, le=1e6)]
Share = Annotated[float, Field(ge=-100, le=100)]  # cropping can leave a place outside the picture


class Camera(Settings):
    """Lengths are in game units, and angles in degrees."""

    projection: Literal["perspective", "top_down"] = "perspective"
    shows_self: bool | None = None  # None: unless the camera is in the player's head

    horizontal_fov: float = Field(default=90.0, ge=0.01, lt=180)
    vertical_fov: float = Field(default=58.72, ge=0.01, lt=180)
    pitch: Literal["rotate", "shear"] = "rotate"  # `shear` is for engines that look up and down by sliding the picture
    # From the eye: forwards, to the left and up, turning with the yaw.
    offset: tuple[Offset, Offset, Offset] = (0, 0, 0)

    extent: tuple[Length, Length] | None = None  # across and down the picture
    anchor: tuple[Share, Share] = (0.5, 0.5)  # where the player is, as shares of the picture from its top left
    turns: bool = True  # up is the player's yaw; False: up is +Y

    @property
    def is_top_down(self) -> bool:
        return self.projection == "top_down"

    @property
    def has_own_body(self) -> bool:
        return self.is_top_down or any(self.offset) if self.shows_self is None else self.shows_self

    @model_validator(mode="after")
    def _keys_suit_the_projection(self) -> Self:
        if self.is_top_down and self.extent is None:
            raise ValueError("a top_down camera needs its extent: [across, down], in game units")
        for key in PERSPECTIVE_KEYS if self.is_top_down else TOP_DOWN_KEYS:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"'{key}' means nothing to a camera whose projection is {self.projection}")
        return self


class Body(Settings):
    """A player's size, in game units. With a length and a width it is a box that points along the yaw."""

    radius: Length
    height: Length
    length: Length | None = None
    width: Length | None = None

    @property
    def footprint(self) -> tuple[float, float]:
        """The length and the width."""
        return self.length or 2 * self.radius, self.width or 2 * self.radius

    @model_validator(mode="before")
    @classmethod
    def _box_needs_no_radius(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(width := values.get("width"), int | float):
            return {"radius": min(max(width, 2e-6), 1e6) / 2, **values}
        return values


class EntityKind(Settings):
    """How one kind of thing is drawn: as a picture that faces the camera, with lengths in game units."""

    name: str
    width: Length = 1
    height: Length = 1
    bottom: Offset = 0  # of the picture, above the thing's position
    frames: int = Field(default=1, ge=1, le=64)  # of age over which its look changes
    facings: int = Field(default=1, ge=1, le=16)  # sides from which it looks different
    # For what a player holds, and only that player sees: left, top, right and bottom, as shares of the picture.
    held: tuple[Share, Share, Share, Share] | None = None

    @model_validator(mode="after")
    def _held_box_has_a_size(self) -> Self:
        if self.held and not (self.held[0] < self.held[2] and self.held[1] < self.held[3]):
            raise ValueError("held is left, top, right and bottom, so the last two must be the larger")
        return self


class Game(Settings):
    name: str
    fps: float = Field(ge=0.1, le=240)
    buttons: tuple[str, ...] = Field(default=(), max_length=MAX_INPUTS)
    axes: tuple[str, ...] = Field(default=(), max_length=MAX_INPUTS)
    camera: Camera = Camera()
    body: Body | None = None
    metres_per_unit: float = Field(default=1.0, ge=1e-5, le=1e5)
    level: str | None = None  # a mesh file, relative to game.yaml
    caption: str = ""
    entities: tuple[EntityKind, ...] = Field(default=(), max_length=64)
    # For the browser. They make no other game, and runs stored digests of a game's repr, so they stay out of it.
    controls: dict[str, Control] = Field(default_factory=dict, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Game) and self._essence() == other._essence()

    def __hash__(self) -> int:
        return hash(self._essence())

    def _essence(self) -> tuple[object, ...]:
        return tuple(value for key, value in self if key != "controls")

    def replace(self, **changes: Any) -> Self:
        """An input that goes takes its controls along."""
        names = (*changes.get("buttons", self.buttons), *changes.get("axes", self.axes))
        kept = {name: control for name, control in self.controls.items() if name in names}
        return super().replace(**{"controls": kept} | changes)

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that a game that has neither keeps the digest that an earlier release gave it."""
        return {key: value for key, value in dump(self).items() if value or key not in ("entities", "controls")}

    @property
    def entities_in_metres(self) -> tuple[EntityKind, ...]:
        lengths = ("width", "height", "bottom")
        return tuple(
            kind.replace(**{key: getattr(kind, key) * self.metres_per_unit for key in lengths})
            for kind in self.entities
        )

    @property
    def entity_names(self) -> list[str]:
        return [kind.name for kind in self.entities]

    @property
    def eye_height(self) -> float:
        """Where a log does not say."""
        return 0.9 * self.body.height if self.body else 1.6 / self.metres_per_unit

    @property
    def is_shooter(self) -> bool:
        """Whether players aim with the mouse, and attack."""
        return "delta_yaw" in self.axes and "attack" in self.buttons

    @property
    def body_or_person(self) -> Body:
        return self.body or Body(radius=BODY_RADIUS / self.metres_per_unit, height=BODY_HEIGHT / self.metres_per_unit)

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [name.strip().lower() for name in (*self.buttons, *self.axes)]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"'{repeated[0]}' is listed twice among the buttons and axes")
        if repeated := sorted({name for name in self.entity_names if self.entity_names.count(name) > 1}):
            raise ValueError(f"'{repeated[0]}' is listed twice among the entities")
        if unknown := [name for name in self.controls if name not in (*self.buttons, *self.axes)]:
            raise ValueError(f"controls: '{unknown[0]}' is not among the buttons and axes")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_yaml(path), path)
