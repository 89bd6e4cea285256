"""Spawns, moves and ends the entities of a batch of worlds by their rules. W is worlds, E slots and P players."""

from typing import NamedTuple, Self

import numpy as np

from multiplayer_wan.world.entities import AGE, EMPTY, KIND, LONG_BEFORE, NOBODY, OWNER, PITCH, YAW, Entities, X, Z
from multiplayer_wan.world.game import Body
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator.config import SimulatorConfig
from multiplayer_wan.world.simulator.entity_rules import Flight, Harm
from multiplayer_wan.world.simulator.senses import CHEST
from multiplayer_wan.world.world_state import WorldState

SPARE_SLOTS = 128  # for what is born in play; with none free, nothing more is
MOST_REMAINS = 32  # of what a death leaves, such as corpses, or they would fill those slots
PLACE = slice(X, Z + 1)


class Effects(NamedTuple):
    """Of one frame's events on the players [W, P]."""

    damage: np.ndarray  # healing is negative
    attacker: np.ndarray  # who owned what harmed most, which may be `NOBODY`; the victim if no entity did
    source: np.ndarray  # [W, P, 3]: where that was

    @classmethod
    def none(cls, worlds: WorldState) -> Self:
        return cls(np.zeros(worlds.alive.shape), np.indices(worlds.alive.shape)[1], worlds.position.copy())


def aim(yaw: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    yaw, pitch = np.radians(yaw), np.radians(pitch)
    return np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), -np.sin(pitch)], -1)


def distances(points: np.ndarray, feet: np.ndarray, body: Body, level: Level | None) -> np.ndarray:
    """From each of [K, 3] to the upright axes of the bodies [K, P, 3]; infinite behind the level."""
    apart = feet - points[:, None]
    gap = np.maximum(0, abs(apart[..., 2] + body.height / 2) - body.height / 2)
    distance = np.hypot(np.hypot(apart[..., 0], apart[..., 1]), gap)
    if level and distance.size:
        lift = (0, 0, 0.02 * body.height)  # off the floor that it lies on
        rays = (apart - lift + np.array([0, 0, CHEST * body.height])).reshape(-1, 3)
        distance[level.cast((points + lift).repeat(feet.shape[1], 0), rays)[0].reshape(distance.shape) < 1] = np.inf
    return distance


def contact(start: np.ndarray, move: np.ndarray, feet: np.ndarray, reach: float, height: float) -> np.ndarray:
    """[K, P]: the share of each move [K, 3] after which it is within reach of a body [K, P, 3]; infinite if never."""
    apart, flat = (feet[..., :2] - start[:, None, :2]) @ (1, 1j), move[:, None, :2] @ (1, 1j)
    length = abs(flat).clip(1e-9)
    seen = apart * flat.conj() / length
    inside = np.sqrt((reach**2 - seen.imag**2).clip(0))
    share = ((seen.real - inside) / length).clip(0)
    above = start[:, None, 2] + share * move[:, None, 2] - feet[..., 2]
    meets = (abs(seen.imag) < reach) & (seen.real + inside > 0) & (share <= 1) & (above > -0.15 * height)
    return np.where(meets & (above < height), share, np.inf)


class EntityDynamics:
    def __init__(self, config: SimulatorConfig) -> None:
        self._rules, self._body, self._config = config.entities, config.body, config
        never = np.inf
        self._lifetimes = np.array([*(never if one.lifetime is None else one.lifetime for one in self._rules), never])
        self._is_held = np.array([*(bool(kind.held) for kind in config.game.entities), False])
        self._is_remains = np.array([*(bool(one.birth and one.birth.on == "death") for one in self._rules), False])
        self._breaks_within = np.array([*(one.breaks_within or 0 for one in self._rules), 0])
        rows = [(kind, NOBODY, LONG_BEFORE, *at, 0) for kind, rule in enumerate(self._rules) for at in rule.places]
        self._placed = np.array(rows, np.float32).reshape(-1, len(EMPTY))

    def with_room(self, table: np.ndarray) -> np.ndarray:
        """A table without slots knows nothing of entities, and gets those that lie about in a new world."""
        if not table.shape[-2]:
            table = np.tile(self._placed, (*table.shape[:-2], 1, 1))
        return Entities(table).with_slots(SPARE_SLOTS + len(self._placed)).table

    def step(
        self, worlds: WorldState, buttons: np.ndarray, level: Level | None, chance: np.ndarray, effects: Effects
    ) -> np.ndarray:
        """The next table; it adds to `effects`. The players have already moved, and `chance` [W, P] is from 0 to 1."""
        table = worlds.entities.copy()
        is_free = table[..., KIND] < 0  # a slot that empties now rests for a frame
        table[..., AGE] += ~is_free
        self._end(table, is_free, table[..., AGE] >= self._lifetimes[Entities(table).kind])
        remains = self._is_remains[Entities(table).kind]
        table[remains & (np.where(remains, table[..., AGE], np.inf).argsort().argsort() >= MOST_REMAINS)] = EMPTY
        is_owned = (table[..., OWNER] >= 0) & (table[..., OWNER] < worlds.players)
        world, slot = held = np.nonzero(self._is_held[Entities(table).kind] & is_owned)
        owner, is_busy = table[held][:, OWNER].astype(int), ~worlds.alive
        table[world, slot, X:], is_busy[world, owner] = _poses(worlds)[world, owner], True
        table[world[~worlds.alive[world, owner]], slot[~worlds.alive[world, owner]]] = EMPTY
        for kind, rule in enumerate(self._rules):
            if rule.birth and rule.birth.on == "press":
                self._from_players(table, is_free, kind, worlds, (buttons[..., rule.birth.source] > 0) & ~is_busy)
            elif rule.birth and rule.birth.on == "age":
                due = (table[..., KIND] == rule.birth.source) & (table[..., AGE] == rule.birth.age)
                self._add(table, is_free, kind, due.nonzero()[0], table[due])
        for kind, rule in enumerate(self._rules):
            if rule.flight and (flying := table[..., KIND] == kind).any():
                self._end(table, is_free, self._fly(table, flying, rule.flight, worlds, level))
        for kind, rule in enumerate(self._rules):
            if rule.harm and (bursts := (table[..., KIND] == kind) & (table[..., AGE] == rule.harm.age)).any():
                self._end(table, is_free, self._harm(table, bursts, rule.harm, worlds, level, chance, effects))
            if rule.taking and (lying := table[..., KIND] == kind).any():
                world, slot = lying.nonzero()
                wants = worlds.alive & ((worlds.health < self._config.spawn_health) | (rule.taking.healing <= 0))
                near = distances(table[lying][:, PLACE], worlds.position[world], self._body, None) < rule.taking.reach
                lying[world, slot] = (takers := near & wants[world]).any(1)
                np.add.at(effects.damage, (world, takers.argmax(1)), -rule.taking.healing * takers.any(1))
                self._end(table, is_free, lying)
        return table

    def after(self, event: str, worlds: WorldState, players: np.ndarray) -> np.ndarray:
        """The table with what is born of a "spawn" or "death" of the `players`, bool [W, P]."""
        table = worlds.entities.copy()
        for kind, rule in enumerate(self._rules):
            if rule.birth and rule.birth.on == event:
                self._from_players(table, table[..., KIND] < 0, kind, worlds, players)
        return table

    def _fly(
        self, table: np.ndarray, flying: np.ndarray, flight: Flight, worlds: WorldState, level: Level | None
    ) -> np.ndarray:
        """Which of the slots [W, E] have met something."""
        world, rows, body = flying.nonzero()[0], table[flying], self._body
        length = np.where(rows[:, AGE] > 0, flight.speed, flight.first).clip(1e-6 * body.radius)  # a ray needs one
        start, move = rows[:, PLACE], aim(rows[:, YAW], rows[:, PITCH]) * length[:, None]
        is_other = worlds.alive[world] & (np.arange(worlds.players) != rows[:, OWNER, None])
        targets = np.concatenate([worlds.position[world], table[world][..., PLACE]], 1)
        is_target = np.concatenate([is_other, self._breaks_within[Entities(table[world]).kind] > 0], 1)
        share = np.where(is_target, contact(start, move, targets, flight.reach, body.height), np.inf).min(1)
        if level:
            clearance = max(flight.reach - body.radius, 0.1 * body.radius) / length
            share = np.minimum(share, (level.cast(start, move)[0] - clearance).clip(0))
        rows[:, PLACE] += move * share.clip(max=1)[:, None]
        table[flying], met = rows, flying.copy()
        met[flying] = (share <= 1) | (abs(rows[:, PLACE] - self._config.centre).max(1) > 3 * self._config.reach)
        return met

    def _harm(
        self,
        table: np.ndarray,
        bursts: np.ndarray,
        harm: Harm,
        worlds: WorldState,
        level: Level | None,
        chance: np.ndarray,
        effects: Effects,
    ) -> np.ndarray:
        """Adds to `effects`, and returns which of the slots [W, E] break."""
        broken, damages = np.zeros_like(bursts), np.pad(harm.damages, ((0, 1), (0, 0)))
        world, rows = bursts.nonzero()[0], table[bursts]
        ring = (distances(rows[:, PLACE], worlds.position[world], self._body, level) / harm.step).clip(
            0, len(damages) - 1
        )
        dealt = damages[ring.astype(int), (chance[world] * damages.shape[1]).astype(int)] * worlds.alive[world]
        for at, row, amounts in zip(world, rows, dealt, strict=True):
            worst = amounts > effects.damage[at].clip(0)
            effects.attacker[at, worst] = row[OWNER]
            effects.source[at, worst] = row[PLACE]
            effects.damage[at] += amounts
            apart = distances(row[None, PLACE], table[None, at, :, PLACE], self._body, None)[0]
            broken[at] |= (hit := apart < self._breaks_within[Entities(table[at]).kind])
            table[at, hit, OWNER] = row[OWNER]  # who sets off a barrel answers for its blast
        return broken

    def _end(self, table: np.ndarray, is_free: np.ndarray, ending: np.ndarray) -> None:
        if not ending.any():
            return
        world, rows = ending.nonzero()[0], table[ending]
        table[ending] = EMPTY
        for kind, rule in enumerate(self._rules):
            if rule.birth and rule.birth.on == "end":
                is_parent = rows[:, KIND] == rule.birth.source
                self._add(table, is_free, kind, world[is_parent], rows[is_parent])

    def _from_players(
        self, table: np.ndarray, is_free: np.ndarray, kind: int, worlds: WorldState, who: np.ndarray
    ) -> None:
        world, player = who.nonzero()
        self._add(table, is_free, kind, world, np.column_stack([player, player, player, _poses(worlds)[who]]))

    def _add(self, table: np.ndarray, is_free: np.ndarray, kind: int, worlds: np.ndarray, parents: np.ndarray) -> None:
        """Each takes its parent's row, for its owner, place and aim."""
        birth = self._rules[kind].birth
        assert birth
        for world, row in zip(worlds.tolist(), parents, strict=True):
            if is_free[world, slot := is_free[world].argmax()]:
                table[world, slot], is_free[world, slot] = row, False
                table[world, slot, [KIND, AGE, Z]] = kind, 0, row[Z] + birth.rise


def _poses(worlds: WorldState) -> np.ndarray:
    """[W, P, 5], as a table's last columns."""
    return np.concatenate([worlds.position, worlds.yaw[..., None], worlds.pitch[..., None]], -1)
