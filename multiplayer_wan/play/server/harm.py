"""Who was hurt in a step, by whom and from where."""

from dataclasses import dataclass

import numpy as np

from multiplayer_wan.play.server.keys import usual_name
from multiplayer_wan.world.simulator.config import SimulatorConfig
from multiplayer_wan.world.world_state import WorldState

JUST_FIRED = 0.03  # the slowest trace of a button, until 11 frames after a tap


@dataclass(frozen=True)
class Harm:
    frame: int
    victim: int
    attacker: int | None  # None for the surroundings, and the victim for its own shot
    direction: float | None  # from the victim to where it came from, in degrees as a yaw; None if from no side
    is_fatal: bool

    @property
    def is_kill(self) -> bool:
        return self.is_fatal and self.attacker not in (None, self.victim)


def harms(before: WorldState, after: WorldState, config: SimulatorConfig) -> list[Harm]:
    found, dies = [], before.alive & ~after.alive
    hurt = (after.attacker >= 0) | before.alive & (after.health < before.health)
    for victim in np.flatnonzero(hurt | dies).tolist():
        attacker, source = int(after.attacker[victim]), after.harm_from[victim]
        is_here = any(np.array_equal(source, state.position[victim]) for state in (before, after))
        is_nobodys = attacker < 0 or (attacker == victim and is_here and not _may_be_own(before, victim, config))
        direction = None if is_here else round(np.angle((source - after.position[victim]) @ (1, 1j, 0), deg=True), 1)
        found.append(Harm(int(after.frame), victim, None if is_nobodys else attacker, direction, bool(dies[victim])))
    return found


def _may_be_own(state: WorldState, player: int, config: SimulatorConfig) -> bool:
    """A simulator without entities has no blasts, and does not say what an accident was. The trigger tells."""
    triggers = [column for column, name in enumerate(config.game.buttons) if usual_name(name) == "attack"]
    return not config.entities and bool((state.traces[player, triggers, -1] > JUST_FIRED).any())
