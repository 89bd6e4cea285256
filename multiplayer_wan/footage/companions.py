"""The files that travel with a game's description into a new dataset: its level and its licences."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from multiplayer_wan.atomic import atomically
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.layout import visible
from multiplayer_wan.world.game import Game


def read_with_companions(game_file: Path) -> tuple[Game, list[Path]]:
    """The game as the new dataset has it, with its level beside it, and the files to copy there."""
    game = Game.load(game_file)
    licences = [path for path in visible(game_file.parent) if "licen" in path.name.lower() and path.is_file()]
    if not game.level:
        return game, licences
    level = game_file.parent / game.level
    if not level.is_file():
        raise InputError(f"{game_file}: level: there is no file {level}")
    return game.replace(level=level.name), [*licences, level]


def copy_companions(companions: Iterable[Path], dataset: Path) -> None:
    for companion in companions:
        if not (dataset / companion.name).exists():
            with atomically(dataset / companion.name) as copy:
                shutil.copyfile(companion, copy)
