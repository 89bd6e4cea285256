"""Steps worlds with the two networks, and keeps the books: health, deaths, scores and respawns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from multiplayer_wan.errors import InputError
from multiplayer_wan.world.entities import NOBODY
from multiplayer_wan.world.files import read_arrays, write_arrays, write_whole
from multiplayer_wan.world.game import MAX_PLAYERS
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import senses
from multiplayer_wan.world.simulator.chance import hashed
from multiplayer_wan.world.simulator.combat import Combat
from multiplayer_wan.world.simulator.config import SimulatorConfig
from multiplayer_wan.world.simulator.entity_dynamics import Effects, EntityDynamics
from multiplayer_wan.world.simulator.grid_movement import GridMovement
from multiplayer_wan.world.simulator.imitation import Imitation
from multiplayer_wan.world.simulator.movement import Movement
from multiplayer_wan.world.simulator.parts import Bodies
from multiplayer_wan.world.simulator.scoring import Scoring
from multiplayer_wan.world.state import Actions, States
from multiplayer_wan.world.world_state import FADING, WorldState

CONFIG, WEIGHTS = "simulator.json", "simulator.safetensors"


class Simulator(nn.Module):
    """Runs on the CPU, and holds no state of its own: a world's future is decided by its `WorldState` and actions."""

    def __init__(self, config: SimulatorConfig) -> None:
        super().__init__()
        self.config, self.game = config, config.game
        self.movement = GridMovement(config.grid, config.body) if config.grid else Movement(config)
        self.combat = Combat(config)
        self.scoring = Scoring(config.trails, config.pickups, config.wages)
        self.imitation = Imitation(config) if config.habits else None
        self._things = EntityDynamics(config) if config.entities else None
        self._spawns, self._damages = np.array(config.spawns), np.array(config.damages)
        self._respawn_chances = np.array(config.respawn_chances)
        self.eval()

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        path = Path(folder) / CONFIG
        if not path.is_file():
            raise InputError(f"{folder}: has no {CONFIG}; train one with `mpwan train simulator data=DIR out=DIR`")
        with torch.random.fork_rng([]):
            simulator = cls(SimulatorConfig.load(path))
        arrays = read_arrays(path.with_name(WEIGHTS))
        try:
            simulator.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        except RuntimeError:
            raise InputError(f"{path.with_name(WEIGHTS)}: is not the model that {CONFIG} describes") from None
        return simulator

    def save(self, folder: Path | str) -> None:
        """Adds its two files to a folder, such as a checkpoint's."""
        write_arrays(Path(folder) / WEIGHTS, {name: tensor.numpy() for name, tensor in self.state_dict().items()})
        write_whole(Path(folder) / CONFIG, self.config.model_dump_json().encode() + b"\n")

    def new_world(self, players: int, seed: int = 0, level: Level | None = None) -> WorldState:
        """Everybody at a spawn point. With a level, points that have lost their floor are passed over."""
        return self.new_worlds(players, [seed], level)[0]

    def new_worlds(self, players: int, seeds: Sequence[int], level: Level | None = None) -> WorldState:
        """A batch with a new world for each seed."""
        if not 1 <= players <= MAX_PLAYERS:
            raise InputError(f"{players} players; a world holds 1 to {MAX_PLAYERS}")
        zero, present = np.zeros((players, 1)), np.ones((players, 1), bool)
        waiting = States(np.zeros((players, 1, 3)), zero, zero, zero, ~present, present, present)
        worlds = WorldState.stack([self._completed(WorldState.from_states(waiting))] * len(seeds)).replace(seed=seeds)
        return self._spawn(worlds, worlds.present, level)

    def joined(self, state: WorldState, level: Level | None = None) -> WorldState:
        """With one more player, numbered last, at a spawn point."""
        return self.spawned(state.with_player(0), [state.players], level)

    def spawned(self, state: WorldState, players: Sequence[int], level: Level | None = None) -> WorldState:
        """With these players, who may be dead or absent, alive at spawn points. They keep their scores."""
        for player in players:
            state = state.edited(player, present=True, alive=False)
        worlds = self._completed(state)[None]
        return self._spawn(worlds, np.isin(np.arange(state.players), players)[None], level)[0]

    def step(self, state: WorldState, actions: Actions, level: Level | None = None) -> WorldState:
        """The next frame, after one row of actions."""
        if len(actions) != 1:
            raise InputError(f"a step takes one row of actions, not {len(actions)}; rollout takes many")
        return self.step_many(state[None], actions.buttons[None, :, 0], actions.axes[None, :, 0], level)[0]

    def rollout(self, state: WorldState, actions: Actions, level: Level | None = None) -> tuple[States, WorldState]:
        """The n frames that follow n rows of actions, and the world at the last of them."""
        worlds = [self._completed(state)]
        for row in range(len(actions)):
            worlds.append(self.step(worlds[-1], actions[row : row + 1], level))
        return WorldState.stack(worlds).as_states()[1:], worlds[-1]

    @torch.inference_mode()
    def step_many(
        self,
        worlds: WorldState,
        buttons: np.ndarray,
        axes: np.ndarray,
        level: Level | None = None,
        around: senses.Surroundings | None = None,
    ) -> WorldState:
        """The next frame of a batch of worlds in one level. `buttons` and `axes` are [W, P, columns].

        A caller that has these worlds' `Surroundings` can pass them on, and their rays are not cast again.
        """
        worlds, alive = self._completed(worlds), worlds.alive
        bodies, inputs = Bodies.of(worlds), self._inputs(worlds, buttons, axes)
        around = around or bodies.surroundings(level, self.config)
        moved = self.movement(bodies, inputs, level, around)
        velocity = moved.velocity.numpy().astype(np.float64) * alive[..., None]
        position, grid = worlds.position + velocity, self.config.grid
        after = replace(
            worlds,
            position=grid.lattice.snapped(position) if grid else position,
            yaw=np.where(alive, moved.yaw.numpy() % 360, worlds.yaw),
            pitch=np.where(alive, moved.pitch.numpy(), worlds.pitch),
            eye_height=np.where(alive, moved.eye_height.numpy(), worlds.eye_height),
            velocity=velocity,
            traces=moved.traces.numpy() * alive[..., None, None],
            frame=worlds.frame + 1,
        )
        after = self._settled(after, self._fight(worlds, *self.combat.judge(bodies, inputs, around)), buttons, level)
        after = self.scoring.paid(after, buttons)
        if not (waiting := worlds.present & ~alive).any():
            return after
        due = _chance(worlds, "respawn") < self._respawn_chances.take(worlds.age, mode="clip")
        return self._spawn(after, waiting & due, level)

    def _completed(self, state: WorldState) -> WorldState:
        """With traces, and with slots for entities."""
        state = self.scoring.stocked(state)
        shape = (*state.alive.shape, len(self.game.buttons) + len(self.game.axes), len(FADING))
        if state.traces.size and state.traces.shape != shape:
            raise InputError(f"the state comes from a game with other buttons and axes than '{self.game.name}'")
        # Without rules, things would hang in the air for ever.
        entities = self._things.with_room(state.entities) if self._things else state.entities[..., :0, :]
        state = replace(state, entities=entities)
        return state if state.traces.size else replace(state, traces=np.zeros(shape, np.float32))

    def _inputs(self, worlds: WorldState, buttons: np.ndarray, axes: np.ndarray) -> torch.Tensor:
        for kind, values, names in (("buttons", buttons, self.game.buttons), ("axes", axes, self.game.axes)):
            if values.shape != (*worlds.alive.shape, len(names)) or values.ndim != 3:
                wanted = f"{worlds.players} players in each world, and the columns {', '.join(names) or '(none)'}"
                raise InputError(f"{kind} of shape {list(values.shape)} do not fit {wanted}")
        inputs = np.concatenate([buttons, axes], -1, dtype=np.float32)
        if not (abs(inputs) < 1e9).all():
            raise InputError("actions must be finite numbers, smaller than a billion")
        return torch.from_numpy(inputs)

    def _fight(self, worlds: WorldState, log_odds: Tensor, amounts: Tensor) -> Effects:
        """At most one event for each player, drawn from what `Combat.judge` gives."""
        odds, effects = np.exp(log_odds.numpy()), Effects.none(worlds)
        total = odds.sum(-1)
        draw = _chance(worlds, "event") * (1 + total)
        world, _ = struck = np.nonzero(draw < total)
        if not len(world):
            return effects
        shares = torch.from_numpy(amounts.numpy()[struck]).softmax(-1).numpy()
        running = (odds[struck][..., None] * shares).reshape(len(world), -1).cumsum(-1)
        event = (np.minimum(draw[struck], running[:, -1])[:, None] <= running).argmax(-1)
        cause, amount = np.divmod(event, len(self._damages))
        effects.damage[struck], effects.attacker[struck] = self._damages[amount], cause
        effects.source[struck] = worlds.position[world, cause]
        return effects

    def _settled(self, worlds: WorldState, effects: Effects, buttons: np.ndarray, level: Level | None) -> WorldState:
        """After the players have moved: the entities' turn, and then the books."""
        config, alive, score = self.config, worlds.alive, worlds.score.copy()
        if self._things:
            chance = _chance(worlds.replace(seed=~worlds.seed), "event")
            worlds = replace(worlds, entities=self._things.step(worlds, buttons, level, chance, effects))
        health = np.minimum(worlds.health - effects.damage, worlds.health.clip(config.most_health))
        survives = alive & (health > 0)
        world, victim = dies = np.nonzero(alive & ~survives & (effects.attacker != NOBODY))
        cause = effects.attacker[dies]
        np.add.at(score, (world, cause), np.where(cause == victim, config.accident_score, config.kill_score))
        return replace(
            worlds,
            velocity=worlds.velocity * survives[..., None],
            health=health.clip(0) * survives,
            score=score,
            alive=survives,
            age=(worlds.age + 1) * (survives == alive),
            entities=self._things.after("death", worlds, alive & ~survives) if self._things else worlds.entities,
            attacker=np.where(alive & (effects.damage > 0), effects.attacker, NOBODY),
            harm_from=effects.source,
        )

    def _spawn(self, worlds: WorldState, due: np.ndarray, level: Level | None) -> WorldState:
        """Puts each player who is `due` [W, P] at a spawn point where nobody stands, if there is one."""
        if not due.any():
            return worlds
        config, spawns, chance = self.config, self._spawns, _chance(worlds, "place")
        newcomers, due = due, due.copy()
        if level and (inside := senses.is_inside(level, config.body, spawns[:, :3])).any():
            spawns = spawns[inside]
        spawns, preferred = self._with_spare_cells(spawns), len(spawns)
        worlds = WorldState(**{name: array.copy() for name, array in vars(worlds).items()})
        while len(world := np.flatnonzero(due.any(1))):  # one player of each world at a time
            at = world, due[world].argmax(1)
            apart = np.linalg.norm(spawns[:, None, :3] - worlds.position[world, None], axis=-1)
            crowd = ((apart < 1.5 * max(config.body.footprint)) & worlds.alive[world, None]).sum(-1)
            if config.grid:  # a crowded spawn point is better than a spare cell, and that than a cell that is taken
                taken = ((apart < config.grid.lattice.step / 2) & worlds.alive[world, None]).any(-1)
                crowd += MAX_PLAYERS * ((np.arange(len(spawns)) >= preferred) + 2 * taken)
            free = (crowd == crowd.min(1, keepdims=True)).cumsum(1)
            chosen = spawns[(free > (chance[at] * free[:, -1])[:, None]).argmax(1)]
            values = {"position": chosen[:, :3], "yaw": chosen[:, 3], "pitch": 0, "eye_height": config.eye_height}
            values |= {"health": config.spawn_health, "alive": True, "velocity": 0, "age": 0, "traces": 0}
            for name, value in values.items():
                getattr(worlds, name)[at] = value
            due[at] = False
        return replace(worlds, entities=self._things.after("spawn", worlds, newcomers)) if self._things else worlds

    def _with_spare_cells(self, spawns: np.ndarray) -> np.ndarray:
        """On a grid, followed by cells of the floor: the logs may show fewer spawn points than there are players."""
        if not (grid := self.config.grid):
            return spawns
        places = grid.lattice.place(np.array(grid.floor[:: max(1, len(grid.floor) // (2 * MAX_PLAYERS))]))
        return np.concatenate([spawns, np.column_stack([places, np.resize(spawns[:, 2:], (len(places), 2))])])


def _chance(worlds: WorldState, purpose: str) -> np.ndarray:
    """[W, P] in [0, 1): a hash of seed, frame, player and purpose."""
    slots = np.arange(worlds.players) + MAX_PLAYERS * ("event", "respawn", "place").index(purpose)
    return hashed(worlds.seed, worlds.frame[:, None] * 3 * MAX_PLAYERS + slots)
