"""`mpwan demo` and `mpwan generate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from multiplayer_wan.cli.options import Compile, Decoder, Device, Memory, NoiseSeed, Simulator, Steps
from multiplayer_wan.errors import InputError

app = typer.Typer()

Out = Annotated[Path, typer.Option(help="The folder for player=00.mp4, ... and grid.mp4.")]
Frames = Annotated[int | None, typer.Option(min=1, help="Video frames to make, the given ones included.")]
Poses = Annotated[
    Literal["recorded", "predicted"] | None,
    typer.Option(help="The scene's own, or the simulator's from actions alone; by default the scene's if it has any."),
]


@app.command()
def demo(
    out: Out,
    players: Annotated[int, typer.Option(min=1, max=16, help="How many play.")] = 4,
    frames: Frames = None,
    steps: Steps = None,
    seed: NoiseSeed = 0,
    poses: Poses = None,
) -> None:
    """Generate a deathmatch with the small model that comes with the package.

    Example: mpwan demo --out demo --players 10
    """
    from multiplayer_wan.checkpoint.hub import SHIPPED, SMALL_MODEL

    generate(str(SHIPPED / "checkpoints" / SMALL_MODEL), out, None, frames, steps, seed, poses=poses, players=players)


@app.command()
def generate(
    checkpoint: Annotated[str, typer.Argument(help="A folder, a Hub id or a shipped model, such as arena-small.")],
    out: Out,
    scene: Annotated[
        Path | None,
        typer.Argument(help="An episode's folder or a Multics inputs.csv; by default the checkpoint's own."),
    ] = None,
    frames: Frames = None,
    steps: Steps = None,
    seed: NoiseSeed = 0,
    guidance: Annotated[float | None, typer.Option(help="Against the negative prompt; 1 turns it off.")] = None,
    poses: Poses = None,
    simulator: Simulator = None,
    decoder: Decoder = None,
    memory: Memory = "full",
    start: Annotated[int, typer.Option(min=0, help="The episode's frame to start at.")] = 0,
    given: Annotated[int, typer.Option(min=1, help="Frames of the episode to continue from.")] = 1,
    players: Annotated[int | None, typer.Option(min=1, help="Only the first so many players.")] = None,
    case: Annotated[str | None, typer.Option(help="Only this case of an inputs.csv, such as 4_01.")] = None,
    device: Device = None,
    compile: Compile = None,
) -> None:
    """Generate every player's view of a scene. Several cases go to a subfolder each.

    Started by torchrun, its processes share the views out, one GPU each.

    Example: mpwan generate runs/mine/model --out videos
    """
    from multiplayer_wan import WorldModel, read_scenes
    from multiplayer_wan.checkpoint.reading import read_description
    from multiplayer_wan.checkpoint.scene import starting_scene
    from multiplayer_wan.model.backends.view_parallel import joined_processes

    # The scene is read first, so that a fault in it does not wait for a download.
    size = read_description(checkpoint).model.size
    scene = scene or starting_scene(checkpoint, players)
    scenes = read_scenes(scene, size, frames=frames, start=start, given=given, players=players)
    if case and case not in scenes:
        raise InputError(f"{scene}: has no case {case}, only {', '.join(scenes)}")
    scenes = {case: scenes[case]} if case else scenes
    out.mkdir(parents=True, exist_ok=True)
    with joined_processes(device) as (own_device, shared):
        model = WorldModel.from_pretrained(
            checkpoint, device=own_device, simulator=simulator, decoder=decoder, memory=memory
        )
        options: dict[str, Any] = {"steps": steps, "seed": seed, "guidance": guidance, "compile": compile}
        for name, one in scenes.items():
            folder = out / name if len(scenes) > 1 else out
            if paths := model.generate(one, folder, poses=poses, shared=shared, **options):
                typer.echo(f"{paths[-1]}: {len(paths) - 1} players, {len(one.states)} frames")
