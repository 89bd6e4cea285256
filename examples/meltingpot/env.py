"""Melting Pot's games for `mpwan record --env examples/meltingpot/env.py:make`."""

import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from meltingpot.configs import substrates
from meltingpot.utils.substrates import builder, colors
from pettingzoo import ParallelEnv

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.record.recordable import Recordable

PALETTE = importlib.reload(colors).human_readable  # as published, whatever an earlier episode left there
MOVES = {
    ("move", 1): "forward",
    ("move", 3): "back",
    ("move", 4): "left",
    ("move", 2): "right",
    ("turn", -1): "turn_left",
    ("turn", 1): "turn_right",
}
HABITS = {"idle": 3, "forward": 50, "back": 6, "left": 11, "right": 11, "turn_left": 9, "turn_right": 9, "zap": 0.7}
AIMED_ZAP = 0.06  # the chance of zapping in a frame when somebody is in reach
OTHER_HABIT = 5  # for the buttons that only some games have
LOCATION = {"component": "LocationObserver", "kwargs": {"objectIsAvatar": True, "alsoReportOrientation": True}}


def make(players: int, seed: int, game: str = "commons_harvest__open", warm_up: int = 60) -> Recordable:
    """Wandering bots, who have played for up to `warm_up` frames when the recording starts."""
    if game not in substrates.SUBSTRATES:
        raise InputError(f"game '{game}': Melting Pot has {', '.join(sorted(substrates.SUBSTRATES))}")
    env = MeltingPot(game, players, np.random.default_rng(seed), warm_up)
    view = component(env.avatars[0], "Avatar")["view"]
    across, down = view["left"] + 1 + view["right"], view["forward"] + 1 + view["backward"]
    anchor = round((view["left"] + 0.5) / across, 6), round((view["forward"] + 0.5) / down, 6)
    description = {
        "name": "harvest" if game == "commons_harvest__open" else game,
        "fps": 8,
        "buttons": list(env.actions)[1:],
        "camera": {"projection": "top_down", "extent": (across, down), "anchor": anchor, "turns": True},
        "body": {"radius": 0.5, "height": 1},
    }
    return Recordable(env, description, policy=lambda observations, infos: env.wander(infos))


class MeltingPot(ParallelEnv):
    def __init__(self, game: str, players: int, random: np.random.Generator, warm_up: int) -> None:
        self.random, self.warm_up = random, warm_up
        config = config_with_shuffled_suits(game, random)
        if players > (suits := len(PALETTE) - has_own_suit(game)):
            raise InputError(f"{game} has suits for {suits} players, not {players}")
        roles = np.resize(config.default_player_roles, players).tolist()
        self.settings = without_ending(config.lab2d_settings_builder(roles=roles, config=config))
        self.avatars = [thing for thing in self.settings["simulation"]["gameObjects"] if component(thing, "Avatar")]
        for avatar in self.avatars:
            if not component(avatar, "LocationObserver"):
                avatar["components"].append(LOCATION)
        named = {button_name(action): action for action in config.action_set}
        self.actions = {name: named[name] for name in (*HABITS, *named) if name in named}
        self.possible_agents = self.agents = [str(seat + 1) for seat in range(players)]  # as Lua counts them
        self.space = Discrete(len(self.actions))
        self.lab: Any = None

    def action_space(self, agent: str) -> Discrete:
        return self.space

    def wander(self, infos: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
        names = list(self.actions)
        habits = np.array([HABITS.get(name, OTHER_HABIT) for name in names])
        actions = {agent: int(self.random.choice(len(names), p=habits / habits.sum())) for agent in self.agents}
        for agent in self.agents if "zap" in names else ():
            if any(is_in_reach(infos[agent], other) for other in infos.values()) and self.random.random() < AIMED_ZAP:
                actions[agent] = names.index("zap")
        return actions

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.close()
        self.lab = builder.builder(self.settings, env_seed=seed)
        self.agents, self.scores = self.possible_agents, dict.fromkeys(self.possible_agents, 0.0)
        seen = self.lab.reset().observation
        for _ in range(self.random.integers(self.warm_up + 1)):
            seen = self.advance(self.wander(self.observe(seen)[1])).observation
        return self.observe(seen)

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        timestep = self.advance(actions)
        rewards = {agent: float(timestep.observation[f"{agent}.REWARD"]) for agent in self.agents}
        self.scores = {agent: self.scores[agent] + rewards[agent] for agent in self.agents}
        pictures, infos = self.observe(timestep.observation)
        ended, cut_short = dict.fromkeys(self.agents, timestep.last()), dict.fromkeys(self.agents, False)
        self.agents = [] if timestep.last() else self.agents
        return pictures, rewards, ended, cut_short, infos

    def advance(self, actions: dict[str, int]) -> Any:
        table = list(self.actions.values())
        return self.lab.step(
            {f"{agent}.{key}": value for agent, action in actions.items() for key, value in table[action].items()}
        )

    def observe(self, seen: Mapping[str, np.ndarray]) -> tuple[dict, dict]:
        pictures, infos = {agent: seen[f"{agent}.RGB"] for agent in self.agents}, {}
        for agent, avatar in zip(self.agents, self.avatars, strict=True):
            column, row = seen[f"{agent}.POSITION"]
            infos[agent] = {
                "x": int(column),
                "y": -int(row),  # rows count downwards
                "yaw": 90 - 90 * int(seen[f"{agent}.ORIENTATION"]),  # which counts clockwise from north
                "alive": pictures[agent].any(),  # a zapped player sees only black
                "score": self.scores[agent],
                "colour": suit_colour(avatar),
            }
        return pictures, infos

    def close(self) -> None:
        if self.lab:
            self.lab.close()


def is_in_reach(player: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    offset = complex(other["x"] - player["x"], other["y"] - player["y"]) / 1j ** (player["yaw"] // 90)
    return 0.5 < offset.real < 3.5 and abs(offset.imag) < 1.5


def config_with_shuffled_suits(game: str, random: np.random.Generator) -> Any:
    """Games deal suits by seat, some as they are imported. Unshuffled, four players would only ever wear four."""
    kept = int(has_own_suit(game))
    colors.human_readable = (*PALETTE[:kept], *(PALETTE[kept + i] for i in random.permutation(len(PALETTE) - kept)))
    for name in dict.fromkeys((game.split("__")[0], game)):
        if importlib.util.find_spec(path := f"{substrates.__name__}.{name}"):
            importlib.reload(importlib.import_module(path))
    return substrates.get_config(game)


def has_own_suit(game: str) -> bool:
    """Whether the game keeps the palette's first colour for how players see themselves."""
    return hasattr(importlib.import_module(f"{substrates.__name__}.{game}"), "human_readable_colors")


def without_ending(settings: dict[str, Any]) -> dict[str, Any]:
    if scene := settings["simulation"].get("scene"):
        scene["components"] = [part for part in scene["components"] if "EpisodeEnding" not in part["component"]]
    return {**settings, "maxEpisodeLengthFrames": 10**9}


def component(thing: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The settings of one part of a game object; empty if it has no such part."""
    return next((part["kwargs"] for part in thing["components"] if part["component"] == name), {})


def suit_colour(avatar: Mapping[str, Any]) -> str:
    """Blank in games whose players wear no suit of their own."""
    colour = (component(avatar, "Appearance").get("palettes") or [{}])[0].get("*")
    return f"#{bytes(colour[:3]).hex()}" if colour else ""


def button_name(action: Mapping[str, int]) -> str:
    parts = [
        MOVES.get((key, value), key.removeprefix("fire").lower() + ("" if value == 1 else f"_{value}"))
        for key, value in action.items()
        if value
    ]
    return "_".join(parts) or "idle"
