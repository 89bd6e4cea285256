"""From a keyboard and a mouse to a game's buttons and axes. Keys go by their place, as in `KeyboardEvent.code`."""

from dataclasses import dataclass

import numpy as np

from multiplayer_wan.play.server.protocol import Input
from multiplayer_wan.world.game import Game

USUAL_KEYS = {
    "forward": ("KeyW", "ArrowUp"),
    "back": ("KeyS", "ArrowDown"),
    "left": ("KeyA",),
    "right": ("KeyD",),
    "attack": ("Mouse0", "Space", "KeyF"),
    "attack2": ("Mouse2",),
    "use": ("KeyE",),
    "reload": ("KeyR",),
    "jump": ("Space",),
    "duck": ("KeyC",),
    "walk": ("ShiftLeft",),
    "change_weapon": ("KeyQ",),
}
SYNONYMS = {"backward": "back", "fire": "attack", "shoot": "attack", "crouch": "duck", "sneak": "duck"}
SPARE_KEYS = (*(f"Digit{digit}" for digit in "1234567890"), *(f"Key{letter}" for letter in "ZXVBNGHTYUIOPJKL"))
TURN_KEYS = {
    "delta_yaw": (("turn left", "ArrowLeft", 150), ("turn right", "ArrowRight", -150)),  # degrees a second
    "delta_pitch": (("look up", "PageUp", -60), ("look down", "PageDown", 60)),
}
FASTEST_TURN = 900  # degrees a second; a faster flick is spread over the next frames


@dataclass(frozen=True)
class Binding:
    label: str
    keys: tuple[str, ...]
    column: int  # among the buttons and then the axes
    value: float = 1.0


def bindings(game: Game) -> list[Binding]:
    """A name that is not a usual one takes spare keys, while they last: one for a button and two for an axis."""
    found: list[Binding] = []
    spare = iter(SPARE_KEYS)
    names = [SYNONYMS.get(name, name) for name in (name.lower().removeprefix("move_") for name in game.buttons)]
    taken = {USUAL_KEYS[name][0] for name in names if name in USUAL_KEYS}

    def take_spare(label: str, column: int, value: float) -> None:
        if key := next(spare, None):
            found.append(Binding(label.replace("_", " "), (key,), column, value))

    for column, name in enumerate(names):
        if name in USUAL_KEYS and name not in names[:column]:
            first, *others = USUAL_KEYS[name]
            keys = (first, *(key for key in others if key not in taken))
            found.append(Binding(game.buttons[column].replace("_", " "), keys, column))
    usual = {binding.column for binding in found}
    for column, name in enumerate(game.axes, len(names)):
        for label, key, rate in TURN_KEYS.get(name, ()):
            found.append(Binding(label, (key,), column, rate / game.fps))
        for sign, value in () if name in TURN_KEYS else (("-", -1), ("+", 1)):
            take_spare(f"{name} {sign}", column, value)
    for column, name in enumerate(game.buttons):
        if column not in usual:
            take_spare(name, column, 1)
    return found


class Hands:
    """One person's inputs, gathered between frames. A tap counts even if it is over before the next frame."""

    def __init__(self, game: Game) -> None:
        self._game, self._bindings = game, bindings(game)
        self._known = {key for binding in self._bindings for key in binding.keys}
        self.release()

    def release(self) -> None:
        self.number = 0
        self._held: set[str] = set()
        self._pressed: set[str] = set()
        self._turn = np.zeros(2)

    def take(self, message: Input) -> None:
        keys = self._known.intersection(message.keys)
        self._pressed |= keys - self._held
        self.number, self._held = message.number, keys
        self._turn = (self._turn + np.multiply(message.look, (-1, 1))).clip(-180, 180)

    def row(self) -> np.ndarray:
        """float32 [buttons + axes] for the next frame."""
        game, keys = self._game, self._held | self._pressed
        row = np.zeros(len(game.buttons) + len(game.axes), np.float32)
        for binding in self._bindings:
            row[binding.column] += binding.value * (not keys.isdisjoint(binding.keys))
        turn = self._turn.clip(-FASTEST_TURN / game.fps, FASTEST_TURN / game.fps)
        for name, degrees in zip(TURN_KEYS, turn, strict=True):
            if name in game.axes:
                row[len(game.buttons) + game.axes.index(name)] += degrees
        self._pressed, self._turn = set(), self._turn - turn
        return row
