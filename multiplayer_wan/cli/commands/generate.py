"""`mpwan demo` and `mpwan generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from multiplayer_wan.cli.figures import Json, write_json
from multiplayer_wan.cli.options import (
    AnyGame,
    Compile,
    Decoder,
    Device,
    Fast,
    Lora,
    Memory,
    NoiseSeed,
    Simulator,
    Steps,
)
from multiplayer_wan.errors import InputError

if TYPE_CHECKING:
    from multiplayer_wan import Scene

app = typer.Typer()

Checkpoint = Annotated[str, typer.Argument(help="A folder, a Hub id or a shipped model, such as arena-small.")]
ScenePath = Annotated[
    Path | None, typer.Argument(help="An episode's folder or a Multics inputs.csv; by default the checkpoint's own.")
]
Players = Annotated[int | None, typer.Option(min=1, help="Only the first so many players.")]
Case = Annotated[str | None, typer.Option(help="Only this case of an inputs.csv, such as 4_01.")]
Prompt = Annotated[str | None, typer.Option(help="Every player's caption, in place of the scene's.")]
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
    """Generate a deathmatch with the model `arena`, which comes with the package.

    Example: mpwan demo --out demo --players 10
    """
    from multiplayer_wan.checkpoint.hub import DEMO_MODEL, SHIPPED

    generate(str(SHIPPED / "checkpoints" / DEMO_MODEL), out, None, frames, steps, seed, poses=poses, players=players)


@app.command()
def generate(
    checkpoint: Checkpoint,
    out: Out,
    scene: ScenePath = None,
    frames: Frames = None,
    steps: Steps = None,
    seed: NoiseSeed = 0,
    guidance: Annotated[float | None, typer.Option(help="Against the negative prompt; 1 turns it off.")] = None,
    prompt: Prompt = None,
    negative_prompt: Annotated[str | None, typer.Option(help="What guidance steers away from.")] = None,
    fast: Fast = False,
    solver: Annotated[Literal["euler", "unipc"] | None, typer.Option(help="By default Euler's.")] = None,
    guided_steps: Annotated[int | None, typer.Option(help="Guide only the first so many steps.")] = None,
    lora: Lora = None,
    any_game: AnyGame = False,
    poses: Poses = None,
    simulator: Simulator = None,
    decoder: Decoder = None,
    memory: Memory = "full",
    start: Annotated[int, typer.Option(min=0, help="The episode's frame to start at.")] = 0,
    given: Annotated[int, typer.Option(min=1, help="Frames of the episode to continue from.")] = 1,
    players: Players = None,
    case: Case = None,
    device: Device = None,
    compile: Compile = None,
) -> None:
    """Generate every player's view of a scene. Several cases go to a subfolder each.

    Started by torchrun, its processes share the views out, one GPU each.

    Example: mpwan generate runs/mine/model --out videos
    """
    from multiplayer_wan import WorldModel
    from multiplayer_wan.checkpoint.other_loras import split_weight
    from multiplayer_wan.generation.options import Sampling
    from multiplayer_wan.model.backends.view_parallel import joined_processes

    options: dict[str, Any] = {"steps": steps, "seed": seed, "guidance": guidance, "compile": compile, "fast": fast}
    options |= {
        "solver": solver,
        "guided_steps": guided_steps,
        "negative_prompt": negative_prompt,
        "any_game": any_game,
    }
    Sampling.parse(options, "options")
    loras = [split_weight(text) for text in lora or ()]
    scenes = _scenes(checkpoint, scene, case, any_game, frames=frames, start=start, given=given, players=players)
    out.mkdir(parents=True, exist_ok=True)
    with joined_processes(device) as (own_device, shared):
        model = WorldModel.from_pretrained(
            checkpoint, device=own_device, simulator=simulator, decoder=decoder, memory=memory, loras=loras
        )
        for name, one in scenes.items():
            folder = out / name if len(scenes) > 1 else out
            if paths := model.generate(one, folder, poses=poses, prompt=prompt, shared=shared, **options):
                typer.echo(f"{paths[-1]}: {len(paths) - 1} players, {len(one.states)} frames")


@app.command()
def shortcuts(
    checkpoint: Checkpoint,
    scene: ScenePath = None,
    frames: Annotated[int, typer.Option(min=2, help="Video frames of each version.")] = 45,
    prompt: Prompt = None,
    players: Players = None,
    case: Case = None,
    decoder: Decoder = None,
    out: Annotated[Path | None, typer.Option(help="A folder for each version's videos.")] = None,
    json_file: Json = None,
    seed: NoiseSeed = 0,
    device: Device = None,
) -> None:
    """Show how far each way of going faster moves the picture from the exact result, on the same noise.

    Example: mpwan shortcuts harvest-weather-2 --prompt "thick fog"
    """
    from multiplayer_wan.evaluation.shortcuts import HEADING, compare_shortcuts

    first, rows = next(iter(_scenes(checkpoint, scene, case, False, frames=frames, players=players).values())), []
    typer.echo(HEADING)
    for row in compare_shortcuts(checkpoint, first, prompt, seed, device, decoder, out):
        typer.echo(row)
        rows.append(row._asdict())
    if json_file:
        write_json(json_file, {"written_by": "mpwan", "checkpoint": checkpoint, "shortcuts": rows})


def _scenes(checkpoint: str, path: Path | None, case: str | None, any_game: bool, **reading: Any) -> dict[str, "Scene"]:
    """Read before the weights, so that a fault in them does not wait for a download."""
    from multiplayer_wan import read_scenes
    from multiplayer_wan.checkpoint.reading import read_description
    from multiplayer_wan.checkpoint.scene import starting_scene
    from multiplayer_wan.generation.suitability import refuse_unsuited

    description, path = read_description(checkpoint), path or starting_scene(checkpoint, reading["players"])
    scenes = read_scenes(path, description.model.size, fps=description.game.fps, **reading)
    if case and case not in scenes:
        raise InputError(f"{path}: has no case {case}, only {', '.join(scenes)}")
    if not any_game:
        refuse_unsuited(description.game, next(iter(scenes.values())).game, path)
    return {case: scenes[case]} if case else scenes
