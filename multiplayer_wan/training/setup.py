"""Checks a recipe against its data and its starting model, before any weights are downloaded."""

import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from multiplayer_wan.checkpoint.adapt import config_for, game_after, inherited_settings
from multiplayer_wan.checkpoint.folder import Manifest, read_level
from multiplayer_wan.checkpoint.reading import read_description
from multiplayer_wan.checkpoint.wan import WAN
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.layout import episode_name
from multiplayer_wan.footage.segments import Encoding, Segment, SegmentIndex, read_part
from multiplayer_wan.footage.video.fit import fit_game
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.training import inheritance
from multiplayer_wan.training.basis import Basis, held_out_episodes, level_digest
from multiplayer_wan.training.data.survey import Facts, digest, survey
from multiplayer_wan.training.from_footage import derived_settings, some_of
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.run_folder import MODEL, saved_step
from multiplayer_wan.training.student import student_config, student_game, teacher_config
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level
from multiplayer_wan.world.state import States

PIXEL_SEGMENT = 256  # frames; clips may start anywhere in one
USUAL_PLAYERS = 4
_WITHOUT_POSES = {"camera": "none", "groups": "published", "geometry": None, "state_field": False, "scene_memory": ()}
_WITHOUT_POSES |= {"entities": ()}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    config: ModelConfig
    game: Game  # the model's, which may have more controls than the footage
    base: str | None
    index: SegmentIndex  # what the footage is, or will be once encoded
    is_encoded: bool
    held_out: tuple[str, ...]
    level: Level | None
    keeps_game: bool  # the start was trained on this game, so its judges still apply
    keeps_world: bool  # on this level and in these units too, so its simulator and bots do
    teacher: ModelConfig | None
    trained_on: tuple[str, ...]
    players: int  # in a clip
    has_poses: bool
    basis: Basis
    folders: dict[str, Path]  # the episodes by name; none if the footage is encoded
    facts: dict[str, Facts]

    @classmethod
    def check(cls, recipe: Recipe) -> Self:
        start = read_description(recipe.start) if recipe.start else None
        encoded = SegmentIndex.read(recipe.data)
        if encoded and not encoded.episodes:
            raise InputError(f"{recipe.data}: its encoding did not finish; run it again")
        folders = {} if encoded else {episode_name(folder): folder for folder in find_episodes(recipe.data)}
        episodes = list(folders.values())
        level = read_level(recipe.data) if encoded else Episode.open(episodes[0]).level
        if recipe.from_footage and not start:
            known = derived_settings(recipe, encoded, episodes, level)
        else:
            known = _inherited(recipe, start)
        settings = known | recipe.model
        ModelConfig.parse(settings, "model")
        surveyed = survey(episodes, recipe.cache_folder)
        facts = {name: surveyed[folder][1] for name, folder in folders.items()}
        index, has_poses, players = _encoded(recipe, encoded) if encoded else _episodes(recipe, settings, surveyed)
        if index.game.entities and "entities" not in recipe.model and not recipe.distill:
            settings["entities"] = index.game.entities_in_metres
        if not has_poses:
            settings |= _WITHOUT_POSES
        is_same_level = True
        if start and has_poses and start.game.name == index.game.name:
            level, is_same_level = _paired_level(recipe, start, index, episodes, level)
        if level is None and not index.game.camera.is_top_down:
            settings["scene_memory"] = ()
        if settings.get("geometry") is not None:  # the recipe's keys go over the others one by one
            settings["geometry"] = (known.get("geometry") or {}) | settings["geometry"]
            settings["geometry"] |= {"flat": index.game.camera.is_top_down}
            settings["geometry"] |= {"added": True} if start and not start.model.geometry else {}
        game = _game_after(recipe, start.game, index.game) if start else index.game
        config = student_config(config_for(game, settings)) if recipe.distill else config_for(game, settings)
        _check_lengths(recipe, config, index.encoding)
        if not saved_step(recipe):  # a run that was begun with them goes on as it was
            _refuse_ignored_settings(recipe, config)
        marks = {name: index.mark(name) for name in index.episodes}
        held_out = held_out_episodes(recipe, marks, set(start.trained_on if start else ()))
        _refuse_lifeless(recipe, index, facts, held_out)
        basis = Basis.of(recipe, game, level, marks, held_out, index.game)
        base = (start and start.base) or (WAN if config.needs_base else None)
        if not encoded:
            mesh = level_digest(level) if config.scene_memory else ""
            how = (
                index.game.model_dump_json(exclude={"controls"}),
                index.encoding,
                config.codec == "wan" and base,
                config.group_period,
                mesh,
            )
            index = index.replace(stamps={name: digest(one.contents, how) for name, one in facts.items()})
        keeps_game = bool(start and inheritance.is_same_game(start.game, game))
        has_same_units = bool(start and start.game.metres_per_unit == game.metres_per_unit)
        ours = [mark for name, mark in index.fingerprints.items() if name not in held_out]
        earlier = result.trained_on if (result := Manifest.read(recipe.out / MODEL)) else ()
        setup = cls(
            recipe,
            config,
            game,
            base,
            index,
            encoded is not None,
            held_out,
            level,
            keeps_game=keeps_game,
            keeps_world=keeps_game and is_same_level and has_same_units,
            teacher=teacher_config(recipe, start.model, config) if start and recipe.distill else None,
            trained_on=tuple(dict.fromkeys([*(start.trained_on if start else ()), *earlier, *ours])),
            players=recipe.players or min(players, USUAL_PLAYERS),
            has_poses=has_poses,
            basis=basis,
            folders=folders,
            facts=facts,
        )
        if recipe.weather and not (config.codec == "pixels" and config.text_dim):
            raise InputError("weather: is painted over pixels and captioned, so it needs codec: pixels and a text_dim")
        if recipe.weather_word_steps and not config.text_encoder:
            raise InputError("weather_word_steps: needs a model.text_encoder, which gives a caption one token")
        if setup.is_guided and not (recipe.weather or _has_captions(setup)):
            logger.warning("%s: has no caption, so no guidance is distilled; set one in its game.yaml", recipe.data)
        return setup

    @property
    def is_guided(self) -> bool:
        """Whether clips that have captions need the negative prompt too."""
        return bool(self.teacher and self.teacher.text_dim and self.teacher.guidance != 1)


def _game_after(recipe: Recipe, start: Game, footage: Game) -> Game:
    if recipe.distill:
        return student_game(recipe, start, footage)
    if saved := Basis.saved(recipe, {}):  # an earlier release may have begun it with more controls, or in another order
        buttons, axes = saved.game.buttons, saved.game.axes
        if set(footage.buttons) <= set(buttons) and set(footage.axes) <= set(axes):
            return footage.replace(buttons=buttons, axes=axes)
    return game_after(start, footage)


def _inherited(recipe: Recipe, start: Manifest | None) -> dict[str, Any]:
    settings = inherited_settings(start.model, start.game) if start else {}
    # That clock depends on the length of a pass, so it matches generation only a chunk at a time, as in distilling.
    if settings.get("hub_clock") == "list" and not (recipe.distill or recipe.legacy):
        settings["hub_clock"] = "chunk"
    return settings


def _has_captions(setup: Setup) -> bool:
    """Encoded footage is judged by its first segment."""
    if not setup.is_encoded:
        return bool(setup.index.game.caption)
    path = setup.index.path(setup.recipe.data, next(iter(setup.index.episodes)), 0)
    return any(Segment.read(path).captions) or read_part(path, "text", [0]) is not None


def _paired_level(
    recipe: Recipe, start: Manifest, index: SegmentIndex, episodes: list[Path], level: Level | None
) -> tuple[Level | None, bool]:
    """The mesh to train with, and whether the footage is of the start's level."""
    assert recipe.start
    theirs = inheritance.start_level(recipe.start, start.game, index.game)
    if level and theirs:
        return level, inheritance.is_same_mesh(level, theirs, index.game)
    logs: list[States] = [Episode.open(folder).states for folder in some_of(episodes)] or [
        Segment.read(index.path(recipe.data, name, 0)).states for name in some_of(list(index.episodes))
    ]
    if not theirs:
        return level, inheritance.is_simulated_by(recipe.start, logs)
    is_same = inheritance.is_played_on(theirs, logs, index.game)
    # A run that continues keeps the choice that it made, whatever the sample is now.
    if (saved := Basis.saved(recipe, {})) and saved.level is not None:
        is_same = bool(saved.level) if start.model.scene_memory or start.model.geometry else is_same
    return theirs if is_same and (start.model.scene_memory or start.model.geometry) else None, is_same


def _refuse_ignored_settings(recipe: Recipe, config: ModelConfig) -> None:
    if recipe.from_footage and recipe.start:
        raise InputError("from_footage: a start brings its own settings; set from_footage=null, or use a LoRA recipe")
    if recipe.history != "rollout" or recipe.distill:
        return
    if not config.commits(config.steps):
        raise InputError("history: rollout trains with a commit pass, but the model has none; set model.commit=true")
    if any(stage.page not in (None, config.chunk) for stage in recipe.curriculum):
        raise InputError("curriculum: history: rollout takes no page, since it always goes a chunk at a time")


def _refuse_lifeless(recipe: Recipe, index: SegmentIndex, facts: dict[str, Facts], held_out: tuple[str, ...]) -> None:
    def has_life(name: str) -> bool:
        if facts:
            return facts[name].has_life
        segments = (Segment.read(index.path(recipe.data, name, number)) for number in range(len(index.episodes[name])))
        return any(segment.states.alive[:, segment.lead_in + 1 :].any() for segment in segments)

    if not any(has_life(name) for name in index.episodes if name not in held_out):
        raise InputError(f"{recipe.data}: nobody is alive in the episodes to train on; check the logs' alive column")


def _encoded(recipe: Recipe, index: SegmentIndex) -> tuple[SegmentIndex, bool, int]:
    """Like `_episodes`. It stops looking for more players once it has found the usual number."""
    players = 0
    for name in index.episodes:
        states = Segment.read(index.path(recipe.data, name, 0)).states
        if (players := max(players, states.players)) >= USUAL_PLAYERS:
            break
    return index, states.has_poses, players


def _episodes(
    recipe: Recipe, settings: dict, surveyed: dict[Path, tuple[Game, Facts]]
) -> tuple[SegmentIndex, bool, int]:
    """Also whether there are poses, and the most players."""
    config = ModelConfig.parse(settings, "model")
    frames = max(stage.frames for stage in recipe.curriculum)
    if config.codec == "pixels":
        frames = max(PIXEL_SEGMENT, 4 * frames)
    span, named = config.video_frames(frames), {episode_name(folder): one for folder, (_, one) in surveyed.items()}
    fitted, first = cache(fit_game), None
    for folder, (game, facts) in surveyed.items():
        kind = (fitted(game, (facts.height, facts.width), config.size), facts.has_poses)
        first = first or (folder, kind)
        if kind != first[1]:
            raise InputError(f"{folder}: differs from {first[0]} in its game, picture shape or having poses")
        if facts.frames < 2:
            raise InputError(f"{folder}: has fewer than two frames of video")
    assert first
    encoding = Encoding(codec=config.codec, height=config.height, width=config.width, frames=frames)
    if config.codec == "wan" and not recipe.legacy and any(stage.frames < frames for stage in recipe.curriculum):
        encoding = encoding.replace(opening_stride=config.chunk)
    index = SegmentIndex(
        format_version=2,
        game=first[1][0],
        encoding=encoding,
        episodes={
            name: tuple(min(span, one.frames - start) for start in range(0, one.frames - 1, span))
            for name, one in named.items()
        },
        fingerprints={name: one.fingerprint for name, one in named.items()},
        marks={name: one.mark for name, one in named.items() if one.mark != one.fingerprint},
    )
    return index, first[1][1], max(one.players for one in named.values())


def _check_lengths(recipe: Recipe, config: ModelConfig, encoding: Encoding) -> None:
    if (encoding.codec, encoding.height, encoding.width) != (config.codec, *config.size):
        wanted = f"codec='{config.codec}' height={config.height} width={config.width}"
        raise InputError(f"{recipe.data}: was encoded with {encoding}, but the model has {wanted}")
    for stage in recipe.curriculum:
        page = stage.page or stage.frames
        if page % config.chunk or stage.frames % page:
            raise InputError(f"curriculum: frames must be a multiple of page, and both of the chunk, {config.chunk}")
        if stage.frames > encoding.frames:
            raise InputError(f"{recipe.data}: was encoded for clips of at most {encoding.frames} latent frames")
