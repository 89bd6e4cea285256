"""Gymnasium's action spaces as buttons and axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multiplayer_wan.errors import InputError


def split_action(space: Any, action: Any) -> tuple[list[bool], list[float]]:
    """The buttons and the axes of an action. A choice among n has n - 1 buttons: its first value presses none."""
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return [], np.ravel(action).tolist()
    if isinstance(space, spaces.MultiBinary):
        return np.ravel(action).astype(bool).tolist(), []
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        chosen = np.ravel(action) - np.ravel(space.start)
        return [choice == value for choice, count in zip(chosen, counts, strict=True) for value in range(1, count)], []
    raise InputError(f"the action space {space} has no usual buttons and axes; give Recordable an `inputs` function")


def name_inputs(space: Any, described: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """A game's `buttons` and `axes`: those described, if they suit the space, or else numbered ones."""
    names = {}
    buttons, axes = split_action(space, space.sample())
    for key, stem, count in (("buttons", "button", len(buttons)), ("axes", "axis", len(axes))):
        names[key] = tuple(described.get(key) or (f"{stem}_{index + 1}" for index in range(count)))
        if len(names[key]) != count:
            raise InputError(
                f"the game names {len(names[key])} {key}, but the action space {space} has {count}; "
                "the first value of a discrete choice presses nothing, unless Recordable has an `inputs` function"
            )
    return names
