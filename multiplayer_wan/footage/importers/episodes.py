"""Our own layout as people save it: any video format and rate, logs at any rate, and optional start offsets."""

import shutil
from functools import partial
from pathlib import Path

from multiplayer_wan.atomic import staged
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.importers import ImportJob, SourcePlayer, importer
from multiplayer_wan.footage.layout import episode_name, find_episodes, find_game_file, find_recordings, visible
from multiplayer_wan.footage.ticks import read_log
from multiplayer_wan.world.game import Game


@importer("episodes")
def import_episodes(job: ImportJob) -> None:
    for folder in find_episodes(job.source):
        game_file = find_game_file(folder)
        game = Game.load(game_file)
        companions = [path for path in visible(game_file.parent) if "licen" in path.name.lower() and path.is_file()]
        if game.level:
            level = game_file.parent / game.level
            if not level.is_file():
                raise InputError(f"{game_file}: level: there is no file {level}")
            game = game.replace(level=level.name)
            companions.append(level)
        job.add(episode_name(folder), game, partial(_players, folder, game))
        for companion in companions:
            if not (job.out / companion.name).exists():
                with staged(job.out / companion.name) as copy:
                    shutil.copyfile(companion, copy)


def _players(folder: Path, game: Game) -> list[SourcePlayer]:
    return [
        SourcePlayer(recording.video, read_log(recording.log, game), recording.video_start, recording.log_start)
        for recording in find_recordings(folder)
    ]
