"""Where each player goes: a wish from the inputs, bent by what is in the way, and then up or down.

Points and directions on the floor plan are complex numbers. K is the things near a player.
"""

import numpy as np
import torch
from torch import Tensor, nn

from multiplayer_wan.world.level import Level
from multiplayer_wan.world.simulator import senses
from multiplayer_wan.world.simulator.config import SimulatorConfig
from multiplayer_wan.world.simulator.parts import (
    Bodies,
    Controls,
    Places,
    flat,
    heading,
    only_where,
    perceptron,
    spatial,
)
from multiplayer_wan.world.world_state import FADING, LONG_AGO, faded

NEAREST = 8  # of the walls' points and other players, how many a move is tested against
OUT_OF_REACH = 1.5  # body radii between a move's end and a thing; beyond this it has no say
BOUNCES = 2  # a corner has two walls
AT_REST = 0.01  # of a brisk move; anything smaller is the network's error, and would add up while a player stands
TURN_SCALE = 10.0  # degrees


class Movement(nn.Module):
    def __init__(self, config: SimulatorConfig) -> None:
        super().__init__()
        self.config, width = config, config.sizes.width
        self.controls, self.floors = Controls(config), Places(config, config.sizes.cells, 1)
        self.walls, self.furniture = (Places(config, config.sizes.cells, 2) for _ in range(2))
        self.drive = perceptron(self.controls.width + 5, 2 * width, 9)
        self.contact = perceptron(11, width, 4)
        self.recall = perceptron(10, width, 1)
        self.rise = perceptron(13, width, 8)
        self._fading = torch.from_numpy(FADING)
        self._corners = torch.tensor([(0.0, 0), (1, 0), (0, 1), (1, 1)])  # a move's start, its x, its y and its end
        self._orders = torch.tensor([(0, 1, 2, 3), (0, 2, 1, 3)])  # the same network judges x and y

    def forward(
        self, bodies: Bodies, inputs: Tensor, level: Level | None, around: senses.Surroundings | None = None
    ) -> Bodies:
        """The next frame of those who live. `inputs` is [W, P, buttons + axes]."""
        config = self.config
        sensed = (around or bodies.surroundings(level, config)) if config.senses_level else None
        facing, newness = heading(bodies.yaw), (-bodies.age / 4).exp()
        if config.starting_speed:  # logs without a respawn do not teach what newness means
            bodies, newness = self._rolling(bodies, facing), torch.zeros_like(newness)
        velocity = (bodies.velocity / config.speed).clamp(-4, 4)
        own = flat(velocity) * facing.conj()
        stance = (bodies.eye_height - config.eye_height) / config.body.radius
        motion = torch.stack([own.real, own.imag, velocity[..., 2], stance, newness], -1)
        drive = self.drive(torch.cat([self.controls(bodies, inputs), motion], -1))
        wish = (own * (0.8 + drive[..., 2]) + 0.25 * flat(drive)) * facing * config.speed

        move = self._hindered(self._deflected(wish, bodies, sensed), bodies, self.furniture if sensed else self.walls)
        if not self.training:
            move = move * (move.abs() > AT_REST * config.speed)
            if level:
                move *= torch.from_numpy(senses.is_clear(level, config.body, bodies.position.numpy(), move.numpy()))
        step, eye_height = self._lifted(spatial(move), bodies, torch.cat([motion[..., 2:4], drive[..., 5:]], -1), level)
        return bodies._replace(
            position=bodies.position + step,
            velocity=step,
            yaw=bodies.yaw + self._turn("delta_yaw", inputs, drive[..., 3]),
            pitch=(bodies.pitch + self._turn("delta_pitch", inputs, drive[..., 4])).clamp(*config.pitch_range),
            eye_height=eye_height,
            age=bodies.age + 1,
            traces=faded(bodies.traces, inputs, self._fading),
        )

    def _rolling(self, bodies: Bodies, facing: Tensor) -> Bodies:
        """A player who has just spawned, or is seen for the first time, has no last move to take a velocity from."""
        unknown = ((bodies.age == 0) | (bodies.age == LONG_AGO)) & ~bodies.velocity.any(-1)
        start = self.config.starting_speed * facing * unknown
        return bodies._replace(velocity=bodies.velocity + spatial(start))

    def _turn(self, axis: str, inputs: Tensor, learned: Tensor) -> Tensor:
        """These two axes are by definition the degrees turned. A game without them turns as the network learns."""
        game = self.config.game
        return inputs[..., len(game.buttons) + game.axes.index(axis)] if axis in game.axes else TURN_SCALE * learned

    def _deflected(self, move: Tensor, bodies: Bodies, around: senses.Surroundings | None) -> Tensor:
        """Each thing nearby bids to change the move. It is seen along its own normal, so no direction is special."""
        radius, speed = self.config.body.radius, self.config.speed
        point, normal, is_player = self._obstacles(bodies, move, around)
        inwards = -normal.conj()
        point, before = point * inwards / radius, flat(bodies.velocity)[..., None] * inwards / radius
        gap, aside = point.real.clamp(-4, 4), point.imag.clamp(-4, 4)
        slant = (normal.real * normal.imag).abs() * is_player  # many games' players are boxes along the axes
        fixed = [gap - 1, aside.abs(), before.real.clamp(-4, 4), slant, is_player.float()]
        for bounce in range(BOUNCES):
            local = move[..., None] * inwards / radius
            overlap, side = local.real + 1 - gap, local.imag.sign()
            moving = [overlap, (4 * overlap).tanh(), local.real, local.imag * side, aside * side]
            moving.append(torch.full_like(gap, bounce))
            near = (overlap > -OUT_OF_REACH) & (bodies.alive[..., None] > 0)
            bid, *changes = only_where(near, self.contact, [*fixed, *moving])
            weight = near * (4 * bid - 2).clamp(-50, 50).exp()
            share = weight / (1 + weight.sum(-1, keepdim=True))  # the rest: nothing in the way
            push = overlap.relu() * radius * (1 + changes[0]) + 0.25 * speed * changes[1]
            move = move * (1 - (share * changes[2]).sum(-1)) + (share * push * normal).sum(-1)
        return move

    def _obstacles(
        self, bodies: Bodies, move: Tensor, around: senses.Surroundings | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[W, P, K]: points as seen from the player, their normals, and whether they are other players."""
        body, position = self.config.body, bodies.position
        far = senses.FAR * body.height
        apart = position.detach()[:, None] - position[:, :, None]
        others = flat(apart)
        distance = others.detach().abs()
        solid = (bodies.alive[:, None] > 0) & (apart[..., 2].abs() < body.height) & (distance > 0)
        solid &= body.length is None  # contact is judged between round bodies; on boxes it flings them apart
        normal = -others.detach() / distance.clamp(min=1e-6)
        point = torch.where(solid, others + body.radius * normal, far)
        normal = torch.where(solid, normal, -1)
        if around:
            hits, normals = map(torch.from_numpy, around.walls)
            if self.training:  # a wall stays where it is when the player moves, and the gradient has to know
                hits = hits + flat(position.detach() - position)[..., None]
            point, normal = torch.cat([point, hits], -1), torch.cat([normal, normals], -1)
        nearest = torch.from_numpy(np.argsort(abs((point - move[..., None]).detach().numpy()))[..., :NEAREST])
        return point.gather(-1, nearest), normal.gather(-1, nearest), nearest < position.shape[1]

    def _hindered(self, move: Tensor, bodies: Bodies, obstacles: Places) -> Tensor:
        """The move, less what learned obstacles take from its x and from its y."""
        parts = torch.view_as_real(move)
        places = obstacles(bodies.position[..., None, :2].detach() + parts[..., None, :].detach() * self._corners)
        around, sizes = places[..., self._orders, :].flatten(-2), parts.abs() / self.config.speed
        hindrance = self.recall(torch.cat([around, torch.stack([sizes, sizes.flip(-1)], -1)], -1))[..., 0]
        return flat(parts * (4 - hindrance - places[..., 1:3, 0]).sigmoid())

    def _lifted(self, step: Tensor, bodies: Bodies, context: Tensor, level: Level | None) -> tuple[Tensor, Tensor]:
        """The whole step [W, P, 3] and the eye's height. The network chooses between flight and each floor."""
        config, body, feet = self.config, self.config.body, bodies.position + step
        alive = bodies.alive.numpy() > 0
        found = torch.from_numpy(senses.heights(level, body, feet.detach().numpy(), alive)) if level else None
        senses_level = found is not None and config.senses_level
        if found is not None and senses_level:
            heights = found + (feet.detach() - feet)[..., 2:]
        else:
            floor = config.centre[2] + body.height * self.floors(feet) - feet[..., 2:]
            heights = torch.cat([torch.full_like(floor, senses.FAR * body.height), floor, floor, floor], -1)
        scaled = heights / body.radius
        shape = [(scaled / 4).tanh(), (4 * scaled[..., 2:]).tanh(), torch.full_like(scaled[..., :1], senses_level)]
        rise = self.rise(torch.cat([context, *shape], -1))
        flight = (context[..., :1] + rise[..., 4:5]) * config.speed
        up = ((4 * rise[..., :4]).softmax(-1) * torch.cat([flight, heights[..., 1:]], -1)).sum(-1)
        stance = (0.8 + rise[..., 5]) * context[..., 1] + rise[..., 6] * up / body.radius + 0.25 * rise[..., 7]
        fits = torch.ones_like(up)
        if not self.training:
            up = up * (up.abs() > AT_REST * config.speed)
            if found is not None:  # neither through the floor nor, with the waist, through the ceiling
                lowest = found[..., 1]
                highest = found[..., 0] - senses.WAIST * body.height - senses.CLEARANCE * body.radius
                up, fits = up.clamp(lowest, highest), lowest <= highest
        step = torch.cat([step[..., :2], up[..., None]], -1) * fits[..., None]
        return step, config.eye_height + body.radius * stance.clamp(-4, 4)
