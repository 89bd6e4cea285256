"""`mpwan bench commands`."""

from typing import Annotated, Literal

import typer

from multiplayer_wan.cli.commands.bench import bench
from multiplayer_wan.cli.figures import Json, report

app = typer.Typer()


@bench.command()
def commands(
    only: Annotated[list[str] | None, typer.Option(help="A command, or help or api. May be repeated.")] = None,
    size: Annotated[Literal["small", "large"] | None, typer.Option(help="Of the inputs; by default both.")] = None,
    json_file: Json = None,
) -> None:
    """Every command and the Python API, as fresh processes from start-up to last byte. It takes a few minutes.

    Example: mpwan bench commands --only demo --only import --json commands.json
    """
    from tqdm import tqdm

    from multiplayer_wan.benchmarks.commands import SIZES, bench_commands

    runs = tqdm(bench_commands(only or (), [size] if size else SIZES), unit="run", leave=False, disable=None)
    figures = {f"{name}_{size}_{key}": value for name, size, run in runs for key, value in run.items()}
    report(figures, json_file)
    if any(key.endswith("_failed") for key in figures):
        raise typer.Exit(1)
