"""Entities from a log to the simulator's rules, and to the pictures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file, save_file

from multiplayer_wan import Actions, WorldModel, WorldState
from multiplayer_wan.checkpoint.folder import read_level
from multiplayer_wan.checkpoint.hub import locate
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.entities import entity_log, read_entities, to_entities
from multiplayer_wan.model.adapters.sprites import paint
from multiplayer_wan.play.server.harm import harms
from multiplayer_wan.training.data.match_log import MatchLog
from multiplayer_wan.training.objectives.simulator_entities import count_entities
from multiplayer_wan.world.simulator import Simulator
from multiplayer_wan.world.sprites import BOX, SHEET, SIGHT, place_sprites

SIMULATOR, LEVEL = Simulator.load(locate("arena", [])), read_level(locate("arena", []))
GAME = SIMULATOR.game
KINDS = {name: number for number, name in enumerate(GAME.entity_names)}
HERE, THERE = (640, 608, 0), (390, 608, 0)


def facing_each_other(aim=180):
    world = SIMULATOR.rollout(SIMULATOR.new_world(2, 0, LEVEL), Actions.idle(GAME, 2, 9), LEVEL)[1]
    return world.moved(0, HERE, aim).moved(1, THERE, 0)


def after_a_click(world, level=LEVEL, frames=25):
    actions, worlds = Actions.idle(GAME, 2, frames), [world]
    actions.buttons[0, 0, GAME.buttons.index("attack")] = 1
    for row in range(frames):
        worlds.append(SIMULATOR.step(worlds[-1], actions[row : row + 1], level))
    return WorldState.stack(worlds)


def test_one_click_sends_a_rocket_that_kills_whom_it_is_aimed_at():
    worlds = after_a_click(facing_each_other())
    kinds = worlds.as_states().entities.kind
    born = {name: (kinds == KINDS[name]).any(1).argmax() for name in ("firing", "rocket", "explosion", "corpse")}
    assert 0 < born["firing"] < born["rocket"] < born["explosion"] == born["corpse"]
    end = worlds[born["explosion"]]
    assert (end.alive.tolist(), end.attacker.tolist(), end.score.tolist()) == ([True, False], [-1, 0], [1, 0])
    assert 16 < end.harm_from[1, 0] - THERE[0] < 40


def test_a_miss_and_a_wall_spare_the_target_and_a_near_wall_hurts_the_shooter():
    assert after_a_click(facing_each_other(135)).health[:, 1].min() == 100
    worlds = after_a_click(facing_each_other(), LEVEL.with_wall((560, 500), (560, 700), 0, 268))
    assert worlds.health[:, 1].min() == 100
    assert worlds.attacker[:, 0].max() == 0


def test_weapons_still_fire_after_many_deaths():
    world = SIMULATOR.step(facing_each_other(), Actions.idle(GAME, 2, 1), LEVEL)
    table = world.entities.copy()
    free = np.flatnonzero(table[:, 0] < 0)
    table[free] = [(KINDS["corpse"], -1, age, 0, 0, 0, 0, 0) for age in range(len(free))]
    world = SIMULATOR.step(replace(world, entities=table), Actions.idle(GAME, 2, 1), LEVEL)
    assert sorted(world.entities[world.entities[:, 0] == KINDS["corpse"], 2]) == list(range(1, 33))
    assert not after_a_click(world).alive[:, 1].all()


def test_a_rocket_whose_owner_has_left_is_nobodys_and_costs_no_score():
    worlds = after_a_click(facing_each_other())
    world = worlds[(worlds.as_states().entities.kind == KINDS["rocket"]).any(1).argmax()]
    world.entities[:, 1] = -1
    for _ in range(10):
        before, world = world, SIMULATOR.step(world, Actions.idle(GAME, 2, 1), LEVEL)
        if found := harms(before, world, SIMULATOR.config):
            break
    assert [(harm.victim, harm.attacker, harm.is_fatal) for harm in found] == [(1, None, True)]
    assert not world.score.any()


def test_a_medikit_heals_once_and_only_the_hurt():
    world, place = facing_each_other(), SIMULATOR.config.entities[KINDS["medikit"]].places[0][:3]
    for health, healed, taken in ((100, 100, 0), (40, 65, 1)):
        states, end = SIMULATOR.rollout(world.moved(0, place).edited(0, health=health), Actions.idle(GAME, 2, 3), LEVEL)
        assert end.health[0] == healed
        assert (states.entities.kind[-1] == KINDS["medikit"]).sum() == (
            world.entities[:, 0] == KINDS["medikit"]
        ).sum() - taken


@pytest.fixture(scope="module")
def match():
    random, worlds = np.random.default_rng(0), [SIMULATOR.new_world(16, 1, LEVEL)]
    buttons = (random.random((16, 30, 6)) < 0.3).repeat(10, 1).astype(np.float32)
    actions = Actions(buttons, random.normal(0, 3, (16, 300, 2)).astype(np.float32) * (1, 0))
    for row in range(299):
        worlds.append(SIMULATOR.step(worlds[-1], actions[row : row + 1], LEVEL))
    return WorldState.stack(worlds), actions


def test_the_rules_are_found_again_in_a_log_of_their_own_play(match):
    worlds, actions = match
    states = worlds.as_states()
    logged = to_entities(entity_log(states.entities, GAME), GAME, len(states), 16)
    for kind in KINDS.values():
        ours, theirs = (np.sort(one.position[one.kind == kind], 0) for one in (states.entities, logged))
        np.testing.assert_allclose(ours, theirs, atol=0.01)
    log = MatchLog.of(replace(states, entities=logged), actions, worlds.health.T, worlds.score.T)
    found, true = count_entities([log], GAME, LEVEL), SIMULATOR.config.entities
    for name in ("raising", "firing", "rocket", "explosion", "corpse"):
        ours, theirs = found[KINDS[name]].birth, true[KINDS[name]].birth
        assert (ours.on, ours.source, ours.age) == (theirs.on, theirs.source, theirs.age)
    assert found[KINDS["rocket"]].flight.speed == pytest.approx(true[KINDS["rocket"]].flight.speed, rel=0.01)
    assert found[KINDS["explosion"]].harm.age == 0
    assert found[KINDS["firing"]].lifetime == true[KINDS["firing"]].lifetime


def test_a_saved_world_goes_on_alike_and_one_without_entities_still_opens(match, tmp_path):
    (world := match[0][150]).save(path := tmp_path / "world.safetensors")
    ends = [SIMULATOR.rollout(one, match[1][150:170], LEVEL)[1] for one in (world, WorldState.load(path))]
    np.testing.assert_array_equal(ends[0].entities, match[0].entities[170])
    np.testing.assert_array_equal(ends[1].entities, match[0].entities[170])
    save_file(
        {key: one for key, one in load_file(path).items() if key not in ("entities", "attacker", "harm_from")}, path
    )
    assert SIMULATOR.step(WorldState.load(path), match[1][:1], LEVEL).frame == 151


def test_a_log_as_people_write_it_is_interpolated(tmp_path):
    rows = "T;ID;Kind;X;Y;Z\r\n1,0;a;rocket;35;0;0\r\n0,2;a;rocket;7;0;0\r\n0;b;barrel;5;5;0\r\n2;b;barrel;5;5;0\r\n"
    (tmp_path / "entities.csv").write_text(rows, "utf-8-sig")
    things = read_entities(tmp_path / "entities.csv", GAME.replace(fps=10), 15, 2)
    flying = things.kind == KINDS["rocket"]
    assert (flying.any(1).nonzero()[0].tolist(), things.age[flying].tolist()) == ([*range(2, 11)], [*range(9)])
    np.testing.assert_allclose(things.position[flying][:, 0], np.linspace(7, 35, 9))
    assert (things.kind == KINDS["barrel"]).sum() == 15


@pytest.mark.parametrize(
    ("change", "message"),
    [({"kind": "dragon"}, "not among the entities"), ({"owner": 2}, "a player below 2"), ({"t": 90_000}, "seconds")],
)
def test_a_faulty_log_is_refused(change, message):
    row = {"t": 0, "id": 1, "kind": "rocket", "x": 0, "y": 0, "z": 0} | change
    with pytest.raises(InputError, match=message):
        to_entities(pd.DataFrame([row]), GAME, 10, 2)


def test_a_sprite_lies_where_its_thing_is_seen_and_a_wall_hides_it():
    states, kinds = after_a_click(facing_each_other(), frames=8).as_states()[-1:], GAME.entities_in_metres[2:3]

    def rockets(level):
        placed = place_sprites(kinds, GAME, states, np.zeros((2, 3)), level, [0, 1], False)[:, 0]
        return [view[view[:, SHEET] >= 0] for view in placed]

    ours, theirs = rockets(LEVEL)
    assert abs(ours[0, SHEET] - theirs[0, SHEET]) == 4  # from behind, and from the front
    np.testing.assert_allclose(ours[0, BOX][::2].mean(), 0.5, atol=0.01)
    assert [len(view) for view in rockets(LEVEL.with_wall((420, 500), (420, 700), 0, 268))] == [1, 0]


def test_sprites_are_painted_in_their_boxes_with_the_nearer_on_top():
    sheets, placed = torch.zeros(2, 5, 64, 64), np.ones((1, 2, SIGHT.stop), np.float32)
    sheets[0, 0], sheets[1, 1], sheets[:, 3] = 0.25, 0.25, 1
    placed[0, :, : BOX.stop] = (0, 0, 0, 0.75, 1), (1, 0.5, 0, 2, 0.5)
    picture = paint(torch.zeros(1, 3, 16, 16), sheets, placed)[0].permute(1, 2, 0)
    torch.testing.assert_close(
        picture[[4, 4, 12, 12], [4, 10, 10, 14]],
        torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]]),
        atol=0.01,
        rtol=0,
    )


def test_arena_draws_an_explosion_for_both_players_at_its_full_size():
    world = WorldModel.from_pretrained("arena").world(facing_each_other())
    world.level, click = LEVEL.with_wall((515, 560), (515, 656), 0, 40), Actions.idle(GAME, 2, 1)
    click.buttons[0, 0, GAME.buttons.index("attack")] = 1
    frames = np.concatenate([world.step(click if row == 1 else None).frames for row in range(12)], 1)
    assert frames.shape == (2, 12, 288, 512, 3)
    fire = (frames[:, :, 100:165, 206:306, 0] > 170).sum((2, 3))
    assert (fire[:, -3:].max(1) > fire[:, 0] + 100).all()
