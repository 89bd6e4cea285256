"""Scripted players. They play to show everything that a person might do, not to win.

Each activity is a generator of the keys to hold and the degrees to turn, one frame at a time.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, repeat

import numpy as np

from multiplayer_wan.footage.record.match import FPS, Control, Status
from multiplayer_wan.footage.record.navigation import Navigation

Activity = Iterator[tuple[set[str], float]]

# The keys that move a player towards each eighth of a turn from where they look, anticlockwise.
DIRECTIONS = [
    set(keys.split())
    for keys in ("forward", "forward left", "left", "back left", "back", "back right", "right", "forward right")
]
STEEPEST_LOOK = 30.0  # the engine stops at 32 degrees up, and would then turn less than the log says
FROZEN_FRAMES = 3  # after a respawn, the engine ignores moving and turning for this long
TURN_STEP = 2 * 360 / 65536  # what the engine can turn exactly over a frame's two tics


class Bot:
    def __init__(self, player: int, navigation: Navigation, random: np.random.Generator) -> None:
        self._player, self._navigation, self._random = player, navigation, random
        self._activity: Activity = iter(())
        self._engaged = False
        self._wanted_pitch = 0.0
        self._pending = Control()
        self._still_frames = 0
        self._everyone: Sequence[Status] = ()

    def act(self, everyone: Sequence[Status]) -> Control:
        """The control for the frame after this one: this frame's is already on its way to the engine."""
        me = everyone[self._player]
        moved = math.dist(me[:2], self._me[:2]) if self._everyone else 0
        self._still_frames = self._still_frames + 1 if moved < 2 else 0
        self._everyone = everyone
        if not me.alive:
            self._begin(repeat((set(), 0), FROZEN_FRAMES), engaged=True)
            self._pending, self._wanted_pitch = Control(), 0
            return self._pending
        self._navigation.visit(me.x, me.y)

        if me.seen and not self._engaged and self._chance_per_second(0.8):
            self._begin(self._engage(int(max(me.seen, key=lambda box: box["height"])["player"])), engaged=True)
        while (step := next(self._activity, None)) is None:
            self._begin(self._choose_activity())
        keys, turn = step
        if self._chance_per_second(0.4):
            self._wanted_pitch = self._random.choice(
                [0, self._random.uniform(-STEEPEST_LOOK, STEEPEST_LOOK)], p=(0.6, 0.4)
            )
        tilt = self._ease(self._wanted_pitch - me.pitch - self._pending.delta_pitch, self._turn_rate / 2)
        self._pending = Control(frozenset(keys), *(round(angle / TURN_STEP) * TURN_STEP for angle in (turn, tilt)))
        return self._pending

    def _begin(self, activity: Activity, engaged: bool = False) -> None:
        self._activity, self._engaged, self._still_frames = activity, engaged, 0
        self._turn_rate = self._random.choice([6, 10, 16, 28], p=(0.2, 0.4, 0.3, 0.1))

    def _choose_activity(self) -> Activity:
        shares = {
            self._explore: 0.22,
            self._hunt: 0.2,
            self._stand: 0.13,
            self._look_around: 0.12,
            self._walk_into_a_wall: 0.08,
            self._back_up: 0.09,
            self._try_the_keys: 0.16,
        }
        return list(shares)[self._random.choice(len(shares), p=list(shares.values()))]()

    def _explore(self) -> Activity:
        return self._travel(self._navigation.neglected_place(self._random), self._frames(6, 14))

    def _hunt(self) -> Activity:
        quarry = (self._player + int(self._random.integers(1, len(self._everyone)))) % len(self._everyone)
        for _ in range(3):  # the quarry moves on
            yield from self._travel(np.array(self._everyone[quarry][:3]), self._frames(2, 4))

    def _travel(self, goal: np.ndarray, frames: range) -> Activity:
        route = self._navigation.route(np.array(self._me[:3]), goal)
        gaze = self._random.choice([0, 45, -45, 90, -90, 180], p=(0.7, 0.07, 0.07, 0.05, 0.05, 0.06))
        for _ in frames:
            route = route[np.linalg.norm(route[:8] - self._me[:2], axis=1).argmin() :]
            if len(route) < 3:
                return
            if self._still_frames > 8:  # a barrel, a player or a door
                yield {"use"}, 0
                yield from islice(self._try_the_keys(), 8)
                return
            heading = self._bearing(*route[:5][-1])
            yield DIRECTIONS[round(heading / 45) % 8], self._ease(_wrapped(heading + gaze), self._turn_rate)

    def _stand(self) -> Activity:
        pitch = self._me.pitch + self._pending.delta_pitch
        for _ in self._frames(0.5, 3):
            self._wanted_pitch = pitch
            yield set(), 0

    def _look_around(self) -> Activity:
        for _ in range(self._random.integers(1, 4)):
            self._wanted_pitch = self._random.uniform(-STEEPEST_LOOK, STEEPEST_LOOK)
            turn = self._random.uniform(-1, 1) * self._turn_rate
            yield from ((set(), turn) for _ in self._frames(0.3, 1.2))
        self._wanted_pitch = 0

    def _walk_into_a_wall(self) -> Activity:
        for _ in self._frames(4, 6):
            if self._still_frames > FPS:
                return
            yield {"forward"}, 0

    def _back_up(self) -> Activity:
        return (({"back"}, 0) for _ in self._frames(0.5, 2.5))

    def _try_the_keys(self) -> Activity:
        """Inputs that owe nothing to the picture, so that a model must learn what each one does."""
        for _ in range(self._random.integers(1, 5)):
            chances = {"forward": 0.35, "back": 0.25, "left": 0.3, "right": 0.3, "use": 0.1, "attack": 0.04}
            keys = {key for key, chance in chances.items() if self._random.random() < chance}
            turn = self._random.choice([0, self._random.normal(0, self._turn_rate / 2)])
            yield from ((keys, turn) for _ in self._frames(0.1, 1))

    def _engage(self, opponent: int) -> Activity:
        """Keep an opponent in view while closing in, circling or retreating, and in half of the meetings, shoot."""
        hostile, off_centre = self._random.random() < 0.5, self._random.normal(0, 20)
        for _ in range(self._random.integers(2, 5)):
            keys = [*DIRECTIONS, set(), {"forward"}][self._random.integers(10)]
            for _ in self._frames(0.4, 1.2):
                me, them = self._me, self._everyone[opponent]
                if not them.alive:
                    return
                error = _wrapped(self._bearing(them.x, them.y) + (self._random.normal(0, 2) if hostile else off_centre))
                if hostile:
                    slope = math.degrees(math.atan2(me.z - them.z + 16, math.dist(me[:2], them[:2])))
                    self._wanted_pitch = min(max(slope, -STEEPEST_LOOK), STEEPEST_LOOK)
                fire = hostile and abs(error) < 8 and any(box["player"] == opponent for box in me.seen)
                yield keys | {"attack"} if fire else keys, self._ease(error, self._turn_rate)

    @property
    def _me(self) -> Status:
        return self._everyone[self._player]

    def _bearing(self, x: float, y: float) -> float:
        """Degrees from where the bot will be looking to a point."""
        me = self._me
        return _wrapped(math.degrees(math.atan2(y - me.y, x - me.x)) - me.yaw - self._pending.delta_yaw)

    def _frames(self, shortest: float, longest: float) -> range:
        return range(round(self._random.uniform(shortest, longest) * FPS))

    def _chance_per_second(self, rate: float) -> bool:
        return self._random.random() < rate / FPS

    @staticmethod
    def _ease(error: float, limit: float) -> float:
        """A hand on a mouse slows near its aim, and then rests."""
        return 0 if abs(error) < 1 else min(max(0.4 * error, -limit), limit)


def _wrapped(degrees: float) -> float:
    return math.remainder(degrees, 360)
