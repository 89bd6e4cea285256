"""PettingZoo's own Knights Archers Zombies, with poses added to its infos."""

import math

from pettingzoo.butterfly.knights_archers_zombies.knights_archers_zombies import parallel_env
from pettingzoo.utils import BaseParallelWrapper

from multiplayer_wan.footage.record.recordable import Recordable

GAME = {
    "buttons": ["forward", "back", "turn_left", "turn_right", "attack"],
    "camera": {"projection": "top_down", "extent": [512, 512], "turns": False},
    "body": {"radius": 40, "height": 40},
    "metres_per_unit": 0.02,
}


class WithPoses(BaseParallelWrapper):
    def reset(self, seed=None, options=None):
        return self.env.reset(seed=seed)[0], self.poses()

    def step(self, actions):
        return *self.env.step(actions)[:4], self.poses()

    def poses(self):
        players = {agent: self.env.unwrapped.agent_map[agent] for agent in self.env.agents}
        return {
            agent: {"x": p.rect.x, "y": -p.rect.y, "yaw": math.degrees(math.atan2(-p.direction[1], p.direction[0]))}
            for agent, p in players.items()
        }


def make(players, seed):
    env = WithPoses(parallel_env(num_archers=players - 1, num_knights=1, obs_method="image"))
    return Recordable(env, GAME, inputs=lambda action: dict.fromkeys(GAME["buttons"][action : action + 1], 1))
