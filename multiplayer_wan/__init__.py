"""Multiplayer video world models on Wan2.2."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiplayer_wan.footage.scene import Scene
    from multiplayer_wan.generation.scenes import read_scenes
    from multiplayer_wan.generation.session import Session
    from multiplayer_wan.generation.world_model import WorldModel
    from multiplayer_wan.world.game import Game
    from multiplayer_wan.world.state import Actions, States
    from multiplayer_wan.world.world_state import WorldState

__all__ = ["Actions", "Game", "Scene", "Session", "States", "WorldModel", "WorldState", "read_scenes"]

_HOMES = {
    "Actions": "world.state",
    "Game": "world.game",
    "Scene": "footage.scene",
    "Session": "generation.session",
    "States": "world.state",
    "WorldModel": "generation.world_model",
    "WorldState": "world.world_state",
    "read_scenes": "generation.scenes",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that commands which need no model do not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
