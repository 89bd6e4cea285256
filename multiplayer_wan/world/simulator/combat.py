"""Who hurts whom, and how much. D is the amounts of damage that the logs showed."""

import torch
from torch import Tensor, nn

from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import senses
from multiplayer_wan.world.simulator.config import Grid, SimulatorConfig
from multiplayer_wan.world.simulator.parts import Bodies, Controls, Places, flat, heading, only_where, perceptron

RARE = -8.0  # the log-odds of an event before any training
COVER = -5.0  # added behind a wall. Logs cannot teach it, because players hardly ever aim and fire through walls
NEVER = -1e4


class Combat(nn.Module):
    """One network judges every pair of players, so it serves any number of them."""

    def __init__(self, config: SimulatorConfig) -> None:
        super().__init__()
        self.config, width, amounts = config, config.sizes.width, len(config.damages)
        self.controls, self.places = Controls(config), Places(config, config.sizes.cells // 4, 2)
        self.weapon = perceptron(self.controls.width + 1, width, 4)
        self.shot = perceptron(10, width, 1 + amounts)
        self.accident = perceptron(11, width, 1 + amounts)

    def forward(self, bodies: Bodies, inputs: Tensor, level: Level | None) -> Tensor:
        """[W, victim, cause, D]: the log-odds of each event against none. A victim's own number is an accident."""
        odds, amounts = self.judge(bodies, inputs, bodies.surroundings(level, self.config))
        return odds[..., None] + amounts.log_softmax(-1)

    def judge(self, bodies: Bodies, inputs: Tensor, around: senses.Surroundings | None) -> tuple[Tensor, Tensor]:
        """The log-odds [W, victim, cause] of an event of any amount, and the logits [..., D] of its amount."""
        config, body = self.config, self.config.body
        seasoned = (bodies.age / config.game.fps / 10).tanh()  # who has lived longer may have found a better weapon
        weapon = self.weapon(torch.cat([self.controls(bodies, inputs), seasoned[..., None]], -1))

        eyes, chests = bodies.position.clone(), bodies.position.clone()
        eyes[..., 2] += bodies.eye_height
        chests[..., 2] += senses.CHEST * body.height
        offset = chests[:, None] - eyes[:, :, None]  # [W, cause, victim, 3]
        seen = flat(offset) * heading(-bodies.yaw)[..., None]
        distance, bearing = seen.abs() + 0.1 * body.radius, seen.angle().abs()
        tilt = (offset[..., 2] / distance).atan() + bodies.pitch.deg2rad()[..., None]
        hidden, room = torch.zeros_like(distance), torch.zeros_like(seasoned)
        if around and config.senses_level:
            hidden += torch.from_numpy(~around.in_sight)
            room += (torch.from_numpy(around.ahead) / body.height).clamp(min=0.25).log()
        misses = [(bearing * distance / body.radius).log1p(), (tilt * distance / body.height).asinh()]
        aim = [*misses, (10 * bearing).log1p(), bearing, tilt, (distance / body.height).log()]
        both_live = bodies.alive[:, None] * bodies.alive[:, :, None] > 0
        opponents = both_live & ~torch.eye(distance.shape[-1], dtype=torch.bool)
        armed = weapon.movedim(-1, 0)[..., None].expand(-1, *distance.shape)
        shot = only_where(opponents, self.shot, [*aim, *armed])  # [1 + D, W, cause, victim]

        # A shot can burst on a near wall or a near player, and hurt the one who fired it.
        nearness = opponents * (-distance / (2 * body.height)).exp()
        falling = (bodies.velocity[..., 2] / config.speed).clamp(-4, 4)
        height = ((bodies.position[..., 2] - config.centre[2]) / body.height).clamp(-4, 4)
        own = torch.stack([bodies.health / config.spawn_health, falling, height, room, 4 * nearness.amax(-1)], -1)
        accident = self.accident(torch.cat([weapon, own, self.places(eyes)], -1))
        shot.diagonal(dim1=2, dim2=3).copy_(accident.movedim(-1, 0))
        odds = torch.where(both_live, RARE + 4 * shot[0] + COVER * hidden * opponents, NEVER)
        if config.grid:
            odds = torch.where(opponents, _counted_odds(config.grid, seen, inputs) + COVER * hidden, odds)
        if not self.training:  # a network never says never, and its small errors would add up to deaths without a cause
            odds = torch.where(odds.exp() * config.game.fps < config.least_risk, NEVER, odds)
        return odds.transpose(1, 2), shot[1:].permute(1, 3, 2, 0)


def _counted_odds(grid: Grid, seen: Tensor, inputs: Tensor) -> Tensor:
    """[W, cause, victim]: the log-odds of a hit, from where each player sees the others."""
    ahead, aside = torch.view_as_real(seen / grid.lattice.step).round().unbind(-1)
    odds = torch.zeros_like(ahead)
    for shot in grid.shots:
        odds += shot.odds * inputs[..., shot.button, None] * (ahead == shot.cells[0]) * (aside.abs() == shot.cells[1])
    return odds.log().nan_to_num(NEVER, neginf=NEVER)
