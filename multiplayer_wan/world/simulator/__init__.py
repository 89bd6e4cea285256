"""A small learned model that advances the shared world by a frame. W is worlds and P is players."""

from multiplayer_wan.world.simulator.simulator import CONFIG, WEIGHTS, Simulator

__all__ = ["CONFIG", "WEIGHTS", "Simulator"]
