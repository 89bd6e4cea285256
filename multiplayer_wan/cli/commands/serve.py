"""`mpwan serve`, `mpwan replay` and `mpwan bench serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from multiplayer_wan.cli.commands.bench import bench
from multiplayer_wan.cli.figures import Json, report
from multiplayer_wan.cli.options import Compile, Decoder, Device, Memory, NoiseSeed, Simulator, Steps
from multiplayer_wan.errors import InputError, MpwanError

app = typer.Typer()

Checkpoint = Annotated[str, typer.Argument(help="A folder, a Hub id or arena-small.")]
Seats = Annotated[int, typer.Option(min=1, max=20, help="People and bots together.")]
Seed = Annotated[int, typer.Option(min=0, help="Of the spawns, the bots and the noise.")]


def _require_extra() -> None:
    if not find_spec("aiohttp"):
        raise MpwanError("playing needs the 'play' extra: pip install 'multiplayer-wan[play]'")


@app.command()
def serve(
    checkpoint: Checkpoint,
    seats: Seats = 8,
    people: Annotated[int, typer.Option(min=1, help="The most who may play at once; each costs a view.")] = 20,
    minutes: Annotated[float, typer.Option(help="The length of a match.")] = 5,
    bots: Annotated[bool, typer.Option(help="Whether bots take the empty seats; the host can change it.")] = True,
    policy: Annotated[str | None, typer.Option(help="A trained policy for the bots to follow.")] = None,
    record: Annotated[Path | None, typer.Option(help="A dataset in which to save every match.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 lets others join.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8765,
    allow_host: Annotated[list[str] | None, typer.Option(help="A further name that the server goes by.")] = None,
    simulator: Simulator = None,
    decoder: Decoder = None,
    memory: Memory = "full",
    device: Device = None,
    steps: Steps = None,
    seed: Seed = 0,
    compile: Compile = None,
    threads: Annotated[int | None, typer.Option(min=1, max=1024, help="PyTorch's; by default half the cores.")] = None,
) -> None:
    """Host a deathmatch inside the model, for people in browsers and bots.

    Example: mpwan serve arena-small --seats 8 --record matches
    """
    _require_extra()
    from multiplayer_wan.play.server.gate import Gate

    gate = Gate(host, port, allow_host or ())  # first, so that a port in use does not wait for the model
    with gate.socket:
        from multiplayer_wan import WorldModel
        from multiplayer_wan.play import server
        from multiplayer_wan.play.server.match_loop import Rules

        server.tune_process(threads)
        options = {"seats": seats, "people": people, "minutes": minutes, "bots": bots, "policy": policy}
        rules = Rules.parse(
            options | {"record": record, "sampling": {"seed": seed, "steps": steps, "compile": compile}}, ""
        )
        model = WorldModel.from_pretrained(
            checkpoint, device=device, simulator=simulator, decoder=decoder, memory=memory
        )
        server.serve(model, rules, gate)


@app.command()
def replay(
    checkpoint: Checkpoint,
    matches: Annotated[Path, typer.Argument(help="A match that `mpwan serve --record` saved, or a dataset of them.")],
    out: Annotated[Path | None, typer.Option(help="An .mp4 of one match, with every view and a map.")] = None,
    decoder: Decoder = None,
    memory: Memory = "full",
    device: Device = None,
    steps: Steps = None,
    seed: NoiseSeed = 0,
) -> None:
    """Draw the views that saved matches still lack, and make a video of one.

    Example: mpwan replay arena-small matches/match-20270102-153000-4f2a --out match.mp4
    """
    from multiplayer_wan import WorldModel
    from multiplayer_wan.footage.episode import Episode, find_episodes
    from multiplayer_wan.footage.preview.view import write_view
    from multiplayer_wan.generation.options import Sampling
    from multiplayer_wan.play.server.recording import NOTES, finish

    episodes = [episode for episode in find_episodes(matches) if (episode / NOTES).exists()]
    if not episodes:
        raise InputError(f"{matches}: holds no match that `mpwan serve --record` saved; `mpwan view` shows any episode")
    if out and len(episodes) > 1:
        raise InputError(f"{matches}: holds {len(episodes)} matches; for --out name one, such as {episodes[-1]}")
    model = WorldModel.from_pretrained(checkpoint, device=device, decoder=decoder, memory=memory)
    for episode in episodes:
        finish(model, episode, Sampling.parse({"seed": seed, "steps": steps}, ""))
        typer.echo(f"{episode}: every view is drawn")
    if out:
        typer.echo(f"{out}: {write_view(Episode.open(episodes[0]), out)} frames")


@bench.command("serve")
def bench_serve(
    checkpoint: Checkpoint = "arena-small",
    people: Annotated[int, typer.Option(min=1, max=20, help="WebSocket clients that play.")] = 4,
    seats: Seats = 20,
    spectators: Annotated[int, typer.Option(min=0, max=20, help="Clients that watch the grid.")] = 0,
    minutes: Annotated[float, typer.Option(min=0.01, max=300, help="How long to play.")] = 1,
    options: Annotated[str, typer.Option(help='More options for `mpwan serve`, as in "--steps 2".')] = "",
    seed: Seed = 0,
    json_file: Json = None,
) -> None:
    """A match on `mpwan serve`: frame rate, delay from key to frame, and memory by minute.

    Example: mpwan bench serve --minutes 30 --json serve.json
    """
    _require_extra()
    from multiplayer_wan.benchmarks.serve import bench_serve

    if people > seats:
        raise typer.BadParameter(f"there are only {seats} seats", param_hint="--people")
    report(bench_serve(checkpoint, people, seats, spectators, minutes, options, seed), json_file)
