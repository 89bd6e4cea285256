"""A video for each player, and one of all views with their inputs and a map."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from multiplayer_wan.footage.grid import Grid
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.footage.video import VideoWriter
from multiplayer_wan.generation.session import Views


def write_videos(chunks: Iterable[Views], scene: Scene, size: tuple[int, int], out: Path) -> list[Path]:
    """The files appear only once every chunk has been written."""
    players = len(scene.frames)
    paths = [*(out / f"player={player:02d}.mp4" for player in range(players)), out / "grid.mp4"]
    grid = Grid(scene.game, players, size, scene.colours, extent=scene.states)
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        writers = [stack.enter_context(VideoWriter(path, scene.game.fps)) for path in paths]
        progress = stack.enter_context(tqdm(total=len(scene.states), unit="frame", desc=out.name, disable=None))
        done = 0
        for views in chunks:
            span = slice(done, done := done + views.frames.shape[1])
            overview = grid.draw(views.frames, scene.actions[span], scene.states[span], views.membership)
            for writer, frames in zip(writers, [*views.frames, overview], strict=True):
                writer.write(frames)
            progress.update(len(overview))
    return paths
