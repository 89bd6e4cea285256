"""A video for each player, and one of all views with their inputs and a map."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from multiplayer_wan.footage.preview.grid import Grid
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.footage.video import VideoWriter
from multiplayer_wan.footage.video.background import in_background
from multiplayer_wan.generation.session import Views


def write_videos(chunks: Iterable[Views], scene: Scene, size: tuple[int, int], out: Path) -> list[Path]:
    """A chunk is drawn and encoded while the next is made. The files appear only once all have been written."""
    players = len(scene.frames)
    paths = [*(out / f"player={player:02d}.mp4" for player in range(players)), out / "grid.mp4"]
    grid = Grid(scene.game, players, size, scene.colours, extent=scene.states)
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        *writers, grid_writer = (stack.enter_context(VideoWriter(path, scene.game.fps)) for path in paths)

        def write_grid(views: Views, span: slice) -> None:
            grid_writer.write(grid.draw(views.frames, scene.actions[span], scene.states[span], views.membership))

        add_to_views = [stack.enter_context(in_background(writer.write)) for writer in writers]
        add_to_grid = stack.enter_context(in_background(write_grid))
        progress = stack.enter_context(tqdm(total=len(scene.states), unit="frame", desc=out.name, disable=None))
        done = 0
        for views in chunks:
            add_to_grid(views, slice(done, done := done + views.frames.shape[1]))
            for add, frames in zip(add_to_views, views.frames, strict=True):
                add(frames)
            progress.update(views.frames.shape[1])
    return paths
