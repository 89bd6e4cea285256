"""A game whose pictures and poses show the last action, with a switch for each mistake that a game's file can make."""

import numpy as np
from gymnasium import spaces

from multiplayer_wan.footage.record.recordable import Recordable

SPACES = {
    "discrete": lambda: spaces.Discrete(4, start=-1),
    "binary": lambda: spaces.MultiBinary(3),
    "choices": lambda: spaces.MultiDiscrete([2, 3]),
    "box": lambda: spaces.Box(-1, 1, (2,)),
    "text": lambda: spaces.Text(3),
}
STRIPES = np.tile(np.array([[220, 40, 40], [40, 40, 220]], np.uint8), (15, 9, 1))[:, :17]


class Toy:
    def __init__(self, players, space="discrete", joins=0, leaves=None, ends=None, fault=""):
        self.possible_agents = [f"agent_{index}" for index in range(players)]
        self.spaces = {agent: SPACES[space]() for agent in self.possible_agents}
        self.joins, self.leaves, self.ends, self.fault = joins, leaves, ends, fault

    def action_space(self, agent):
        return self.spaces[agent]

    def reset(self, seed=None):
        self.agents, self.frame = self.possible_agents[self.joins > 0 :], 0
        return self.observe(dict.fromkeys(self.agents, 0))

    def step(self, actions):
        assert list(actions) == self.agents
        self.frame += 1
        self.agents = [] if self.frame == self.ends else self.agents[self.frame == self.leaves :]
        self.agents = self.possible_agents if self.frame == self.joins else self.agents
        pictures, infos = self.observe(dict.fromkeys(self.agents, 0) | actions)
        return pictures, {}, {}, {}, infos

    def observe(self, actions):
        picture = np.zeros(5) if self.fault == "vector" else np.roll(STRIPES, self.frame, 1)
        infos = {
            agent: {"x": self.frame, "y": np.ravel(action) @ 10 ** np.arange(np.size(action)), "yaw": 0, "other": ()}
            | ({"colour": "red"} if self.fault == "colour" else {"colour": "#102030"})
            | ({"yaw": np.nan} if self.fault == "nan" else {})
            for agent, action in actions.items()
        }
        return {agent: {"picture": picture, "ready": 1} for agent in actions}, infos

    def close(self):
        pass


def bare(players, seed, **options):
    return Toy(players, **options)


def described(players, seed, buttons=("a", "b", "c"), press="b"):
    env = Toy(players)
    return Recordable(
        env,
        {"name": "toy", "fps": 5, "buttons": buttons},
        policy=lambda observations, infos: dict.fromkeys(env.agents, 1),
        inputs=None if press == "b" else lambda action: {press: action},
    )


def always_three(players, seed):
    return Toy(3)


def nothing(players, seed):
    return None
