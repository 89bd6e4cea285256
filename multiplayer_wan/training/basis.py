"""What a run's weights rest on besides its recipe, told by content and never by path: game, level, split and start."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Self

from multiplayer_wan.checkpoint.folder import CONFIG, Manifest, read_level
from multiplayer_wan.checkpoint.reading import read_description
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.episode import Episode, find_episodes
from multiplayer_wan.footage.layout import episode_name
from multiplayer_wan.footage.segments import SegmentIndex
from multiplayer_wan.settings import Settings, read_json
from multiplayer_wan.training.data.survey import mark_of
from multiplayer_wan.training.recipe import Recipe, Run
from multiplayer_wan.training.run_folder import BASIS, MODEL, STATE
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.level import Level

GAME_KEYS = ("buttons", "axes", "fps", "metres_per_unit", "camera", "body")


class Basis(Settings):
    """The contents of `basis.json`. None is what a run of an earlier release did not record."""

    game: Game  # the model's, which may keep controls of its start's
    footage: Game | None = None
    level: str | None = None  # of the mesh's triangles; empty without one
    start: str | None = None  # of its weights
    trained: tuple[str, ...] | None = None  # the episodes' marks
    held_out: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls,
        recipe: Run,
        game: Game,
        level: Level | None,
        marks: Mapping[str, str],
        held: Collection[str],
        footage: Game | None = None,
    ) -> Self:
        """Refuses to continue a run on anything else. Episodes may be added, and removed ones are not forgotten."""
        trained = {mark for name, mark in marks.items() if name not in held}
        held_out, mesh = {marks[name] for name in held}, level_digest(level)
        if saved := cls.saved(recipe, marks):
            then, now = (saved.footage, footage) if saved.footage and footage else (saved.game, game)
            for key in GAME_KEYS:
                if (theirs := getattr(then, key)) != (ours := getattr(now, key)):
                    raise InputError(
                        f"{recipe.data}: has {key} {ours}, but the run in {recipe.out} was trained with {theirs}; "
                        f"change its game.yaml back, or choose another out"
                    )
            if saved.level not in (None, mesh):
                raise _different(recipe, "which was trained with another level mesh")
            if saved.trained and trained.isdisjoint(saved.trained):
                raise _different(recipe, f"which was trained on none of the episodes of {recipe.data}")
            if saved.held_out is not None and held_out != set(marks.values()).intersection(saved.held_out):
                raise _different(recipe, "which held out other episodes")
            trained, held_out = trained.union(saved.trained or ()), held_out.union(saved.held_out or ())
        start = saved.start if saved else None
        return cls(
            game=game,
            footage=footage,
            level=mesh,
            start=start,
            trained=tuple(sorted(trained)),
            held_out=tuple(sorted(held_out)),
        )

    def starting_from(self, recipe: Recipe, weights: str) -> Self:
        if self.start not in (None, weights):
            raise _different(recipe, f"which began from other weights than {recipe.start} holds now")
        return self.replace(start=weights)

    @classmethod
    def saved(cls, recipe: Run, marks: Mapping[str, str]) -> Self | None:
        """That of the run in `out`, once it has saved any steps."""
        out = recipe.out
        if not (out / STATE).exists():
            return None
        if (out / BASIS).exists():
            return cls.parse(read_json(out / BASIS), out / BASIS)
        if isinstance(recipe, Recipe):
            return cls._from_result(recipe, marks)
        results = [path for name in ("simulator.json", "judges.json") if (path := out / MODEL / name).exists()]
        return cls.parse({"game": read_json(results[0]).get("game")}, results[0]) if results else None

    @classmethod
    def _from_result(cls, recipe: Recipe, marks: Mapping[str, str]) -> Self | None:
        """Earlier releases left the game in the model, and the episodes in the index of their encoded footage."""
        if not (result := Manifest.read(recipe.out / MODEL)):
            return None
        level = read_level(recipe.out / MODEL)
        known: dict[str, object] = {"game": result.game, "level": level and level_digest(level)}
        known |= {"start": result.start and result.start.fingerprint}
        index = SegmentIndex.read(recipe.data) or SegmentIndex.read(recipe.cache_folder)
        if isinstance(recipe.held_out, int):
            then = [marks.get(name, index.mark(name)) for name in index.episodes] if index else list(marks.values())
            trained = set(result.trained_on) - set(read_description(recipe.start).trained_on if recipe.start else ())
            known |= {"held_out": _last([mark for mark in then if mark not in trained], recipe.held_out, len(then))}
        return cls.parse(known, recipe.out / MODEL / CONFIG)


def _different(recipe: Run, how: str) -> InputError:
    return InputError(f"{recipe.out}: holds a different run, {how}; choose another out")


def _last(marks: list[str], count: int, episodes: int) -> list[str]:
    return marks[max(0, len(marks) - min(count, episodes // 2)) :]


def level_digest(level: Level | None) -> str:
    return hashlib.sha256((level.triangles + 0).tobytes()).hexdigest()[:16] if level else ""  # -0 + 0 is 0


def held_out_episodes(recipe: Run, marks: Mapping[str, str], seen: Collection[str] = ()) -> tuple[str, ...]:
    """Copies of an episode stay together, and a run keeps its split. `seen` is what its start was trained on."""
    distinct = list(dict.fromkeys(marks.values()))
    if not isinstance(recipe.held_out, int):
        if unknown := set(recipe.held_out) - marks.keys():
            raise InputError(f"held_out: {recipe.data} has no episode '{min(unknown)}'")
        held = [marks[name] for name in recipe.held_out]
    elif (saved := Basis.saved(recipe, marks)) and saved.held_out is not None:
        held = list(saved.held_out)
    else:
        unseen = [mark for mark in distinct if mark not in seen] or distinct
        held = _last(unseen, recipe.held_out, len(distinct))
    if set(held) >= set(distinct):
        raise InputError("held_out: leaves no episode to train on")
    return tuple(name for name, mark in marks.items() if mark in held)


def split_episodes(recipe: Run, with_level: bool = False) -> tuple[list[Episode], list[Episode], Basis]:
    """A dataset of one game: the episodes to train on, those held out, and the basis of a run on them."""
    episodes = {episode_name(folder): Episode.open(folder) for folder in find_episodes(recipe.data)}
    first = next(iter(episodes.values()))
    for episode in episodes.values():
        if episode.game != first.game:
            raise InputError(f"{episode.folder}: is of another game than {first.folder}")
    marks = {name: mark_of(episode) for name, episode in episodes.items()}
    held_out = held_out_episodes(recipe, marks)
    basis = Basis.of(recipe, first.game, first.level if with_level else None, marks, held_out)
    return [one for name, one in episodes.items() if name not in held_out], [episodes[name] for name in held_out], basis
