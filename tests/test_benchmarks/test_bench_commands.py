"""The benchmark of whole commands, and what light commands may not import."""

import json
import subprocess
import sys

import pytest
from bundles import FOOTAGE
from typer.main import get_command
from typer.testing import CliRunner

from multiplayer_wan.benchmarks import commands as bench_commands
from multiplayer_wan.benchmarks.commands import CASES, Case
from multiplayer_wan.cli.main import app
from multiplayer_wan.errors import InputError


def test_every_command_is_measured_or_left_out_on_purpose():
    assert set(get_command(app).commands) - set(CASES) == {"bench", "push"}


def test_figures_failures_and_missing_extras_are_reported(tmp_path, monkeypatch):
    cases = {"import": CASES["import"], "broken": Case("check nowhere"), "extra": Case("", needs="not_installed")}
    monkeypatch.setattr(bench_commands, "CASES", cases)
    result = CliRunner().invoke(app, ["bench", "commands", "--size", "small", "--json", str(tmp_path / "times.json")])
    figures = json.loads((tmp_path / "times.json").read_text())
    assert result.exit_code == 1
    assert figures["import_small_seconds"] > 0
    assert "nowhere" in figures["broken_small_failed"]
    assert "broken_small_seconds" not in figures
    assert figures["extra_small_skipped"] == "not_installed is not installed"


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="--only dmeo: choose from help, demo"):
        next(bench_commands.bench_commands(["dmeo"]))


@pytest.mark.parametrize(
    ("arguments", "heavy"), [(["--help"], "numpy"), (["import", str(FOOTAGE / "four-0"), "--out", "out"], "torch")]
)
def test_light_commands_import_nothing_heavy(arguments, heavy, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "multiplayer_wan", *arguments]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert heavy not in imported
