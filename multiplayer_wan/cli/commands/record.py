"""`mpwan record`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def record(
    out: Annotated[Path, typer.Option(help="The dataset to make or add to.")],
    players: Annotated[int, typer.Option(help="From 2 to 16.")] = 4,
    episodes: Annotated[int, typer.Option(help="Matches to record. Those already in the dataset are kept.")] = 1,
    seconds: Annotated[float, typer.Option(help="The length of each match.")] = 60,
    seed: Annotated[int, typer.Option(help="The same seed gives the same footage.")] = 0,
    wad: Annotated[str, typer.Option(help="cig, cig_with_unknown, multi_duel, freedoom2 or a file's path.")] = "cig",
    map_name: Annotated[str, typer.Option("--map", help="A map in the WAD that has deathmatch starts.")] = "map01",
    height: Annotated[int, typer.Option(help="72, 144, 180, 288 or 360 pixels. The picture is 16:9.")] = 72,
    patience: Annotated[
        float, typer.Option(min=0.1, help="Seconds without a frame after which an engine has hung.")
    ] = 20,
    allow_open_port: Annotated[
        bool,
        typer.Option(
            "--allow-open-port",
            help="Where there are no network namespaces, let the engines listen on every interface.",
        ),
    ] = False,
) -> None:
    """Record deathmatches between bots in ViZDoom, as a dataset.

    Example: mpwan record --out footage --players 4 --episodes 10 --seconds 60 --seed 0
    """
    from multiplayer_wan.footage.record import recorder
    from multiplayer_wan.footage.record.match import Match

    options = {"players": players, "seconds": seconds, "seed": seed, "wad": wad, "map": map_name, "height": height}
    folders = recorder.record(out, Match.parse(options, ""), episodes, allow_open_port, patience)
    typer.echo(f"{out}: {len(folders)} x {seconds:g} s of {players} players")
