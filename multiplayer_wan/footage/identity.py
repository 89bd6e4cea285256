"""Recognises an episode by what happens in it, whatever its folder is called and however its videos are encoded."""

import hashlib

import numpy as np

from multiplayer_wan.world.state import Actions, States


def fingerprint(actions: Actions, states: States) -> str:
    """Of `episode.actions` and `episode.states`."""
    digest = hashlib.sha256(repr(states.alive.shape).encode())
    for values in (actions.buttons, actions.axes, states.position, states.yaw, states.alive):
        digest.update((values.astype("<f4") + np.float32(0)).tobytes())  # adding zero turns -0 into 0
    return digest.hexdigest()[:16]
