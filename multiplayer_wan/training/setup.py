"""Checks a recipe against its data and its starting model, before any weights are downloaded."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from multiplayer_wan.checkpoint.adapt import config_for, game_after, inherited_settings
from multiplayer_wan.checkpoint.folder import LEVEL, Manifest, read_level
from multiplayer_wan.checkpoint.hub import locate
from multiplayer_wan.checkpoint.reading import read_description
from multiplayer_wan.checkpoint.wan import WAN
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.identity import fingerprint
from multiplayer_wan.footage.layout import episode_name
from multiplayer_wan.footage.segments import Encoding, Segment, SegmentIndex, read_part, segment_path
from multiplayer_wan.footage.video.fit import fit_game
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.training.from_footage import derived_settings
from multiplayer_wan.training.recipe import Recipe, Run
from multiplayer_wan.training.student import student_config, student_game, teacher_config
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level

PIXEL_SEGMENT = 256  # frames; clips may start anywhere in one
USUAL_PLAYERS = 4
_WITHOUT_POSES = {"camera": "none", "groups": "published", "geometry": None, "state_field": False, "scene_memory": ()}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    config: ModelConfig
    game: Game  # the model's, which may have more axes than the footage
    base: str | None
    index: SegmentIndex  # what the footage is, or will be once encoded
    is_encoded: bool
    held_out: tuple[str, ...]
    level: Level | None
    keeps_game: bool  # the start was trained on this game, so its simulator, judges and bots still apply
    teacher: ModelConfig | None
    trained_on: tuple[str, ...]
    players: int  # in a clip
    has_poses: bool

    @classmethod
    def check(cls, recipe: Recipe) -> Self:
        start = read_description(recipe.start) if recipe.start else None
        encoded = SegmentIndex.read(recipe.data)
        if encoded and not encoded.episodes:
            raise InputError(f"{recipe.data}: its encoding did not finish; run it again")
        level = read_level(recipe.data) if encoded else Episode.open(find_episodes(recipe.data)[0]).level
        known = (
            derived_settings(recipe, encoded, level) if recipe.from_footage and not start else _inherited(recipe, start)
        )
        settings = known | recipe.model
        ModelConfig.parse(settings, "model")
        index, has_poses, players = _encoded(recipe, encoded) if encoded else _episodes(recipe, settings)
        if not has_poses:
            settings |= _WITHOUT_POSES
        reads_level = start and (start.model.scene_memory or start.model.geometry)
        if level is None and recipe.start and start and reads_level and start.game.name == index.game.name:
            level = read_level(locate(recipe.start, [LEVEL]))
        if level is None and not index.game.camera.is_top_down:
            settings["scene_memory"] = ()
        if settings.get("geometry") is not None:  # the recipe's keys go over the others one by one
            settings["geometry"] = (known.get("geometry") or {}) | settings["geometry"]
            settings["geometry"] |= {"flat": index.game.camera.is_top_down}
            settings["geometry"] |= {"added": True} if start and not start.model.geometry else {}
        game = game_after(start.game, index.game) if start else index.game
        if start and recipe.distill:
            game = student_game(recipe, start.game, game)
        config = student_config(config_for(game, settings)) if recipe.distill else config_for(game, settings)
        _check_lengths(recipe, config, index.encoding)
        held_out = held_out_episodes(recipe, list(index.episodes))
        ours = [mark for name, mark in index.fingerprints.items() if name not in held_out]
        setup = cls(
            recipe,
            config,
            game,
            (start and start.base) or (WAN if config.codec == "wan" or config.text_dim else None),
            index,
            encoded is not None,
            held_out,
            level,
            keeps_game=bool(start and _is_same_game(start.game, game)),
            teacher=teacher_config(recipe, start.model, config) if start and recipe.distill else None,
            trained_on=tuple(dict.fromkeys([*(start.trained_on if start else ()), *ours])),
            players=recipe.players or min(players, USUAL_PLAYERS),
            has_poses=has_poses,
        )
        if setup.is_guided and not _has_captions(setup):
            logger.warning("%s: has no caption, so no guidance is distilled; set one in its game.yaml", recipe.data)
        return setup

    @property
    def is_guided(self) -> bool:
        """Whether clips that have captions need the negative prompt too."""
        return bool(self.teacher and self.teacher.text_dim and self.teacher.guidance != 1)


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
    path = segment_path(setup.recipe.data, next(iter(setup.index.episodes)), 0)
    return any(Segment.read(path).captions) or read_part(path, "text", [0]) is not None


def _is_same_game(old: Game, new: Game) -> bool:
    return all(getattr(old, key) == getattr(new, key) for key in ("name", "fps", "buttons", "axes"))


def _encoded(recipe: Recipe, index: SegmentIndex) -> tuple[SegmentIndex, bool, int]:
    """Like `_episodes`. It stops looking for more players once it has found the usual number."""
    players = 0
    for name in index.episodes:
        states = Segment.read(segment_path(recipe.data, name, 0)).states
        if (players := max(players, states.players)) >= USUAL_PLAYERS:
            break
    return index, states.has_poses, players


def _episodes(recipe: Recipe, settings: dict) -> tuple[SegmentIndex, bool, int]:
    """Also whether there are poses, and the most players. Reads every log and the header of every video."""
    config = ModelConfig.parse(settings, "model")
    frames = max(stage.frames for stage in recipe.curriculum)
    if config.codec == "pixels":
        frames = max(PIXEL_SEGMENT, 4 * frames)
    span, episodes, fingerprints, players, first = config.video_frames(frames), {}, {}, 0, None
    for folder in find_episodes(recipe.data):
        episode = Episode.open(folder)
        kind = (fit_game(episode.game, episode.size, config.size), episode.states.has_poses)
        first = first or (folder, kind)
        if kind != first[1]:
            raise InputError(f"{folder}: differs from {first[0]} in its game, picture shape or having poses")
        length = min(len(episode), max(episode.video_frames))
        if length < 2:
            raise InputError(f"{folder}: has fewer than two frames of video")
        episodes[episode_name(folder)] = tuple(min(span, length - start) for start in range(0, length - 1, span))
        fingerprints[episode_name(folder)] = fingerprint(episode.actions, episode.states)
        players = max(players, episode.players)
    assert first
    encoding = Encoding(codec=config.codec, height=config.height, width=config.width, frames=frames)
    if config.codec == "wan" and not recipe.legacy and any(stage.frames < frames for stage in recipe.curriculum):
        encoding = encoding.replace(opening_stride=config.chunk)
    return (
        SegmentIndex(game=first[1][0], encoding=encoding, episodes=episodes, fingerprints=fingerprints),
        first[1][1],
        players,
    )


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


def split_episodes(recipe: Run) -> tuple[list[Episode], list[Episode]]:
    """A dataset of one game: the episodes to train on, and those held out."""
    episodes = {episode_name(folder): Episode.open(folder) for folder in find_episodes(recipe.data)}
    first = next(iter(episodes.values()))
    for episode in episodes.values():
        if episode.game != first.game:
            raise InputError(f"{episode.folder}: is of another game than {first.folder}")
    held_out = held_out_episodes(recipe, list(episodes))
    return [one for name, one in episodes.items() if name not in held_out], [episodes[name] for name in held_out]


def held_out_episodes(recipe: Run, names: list[str]) -> tuple[str, ...]:
    if isinstance(recipe.held_out, int):
        return tuple(names[len(names) - min(recipe.held_out, len(names) // 2) :])
    if unknown := set(recipe.held_out) - set(names):
        raise InputError(f"held_out: {recipe.data} has no episode '{min(unknown)}'")
    if set(recipe.held_out) == set(names):
        raise InputError("held_out: leaves no episode to train on")
    return recipe.held_out
