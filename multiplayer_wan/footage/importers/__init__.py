"""Turning other people's recordings into a dataset.

An importer is a function of an `ImportJob`, marked with `@importer("name")`. Every module in this package is found by
itself, as is a module named under the entry point group `multiplayer_wan.importers`.
"""

import importlib
import pkgutil
import runpy
from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.importers.job import ImportJob, Pictures, SourcePlayer

__all__ = ["ImportJob", "Pictures", "SourcePlayer", "importer", "run_importer"]

Importer = Callable[[ImportJob], None]
_registered: dict[str, Importer] = {}


def importer(name: str) -> Callable[[Importer], Importer]:
    """Make a function available as `mpwan import --format NAME`."""

    def register(function: Importer) -> Importer:
        _registered[name] = function
        return function

    return register


def run_importer(job: ImportJob, format: str = "episodes") -> ImportJob:
    """Run the importer of that name, or the one in a Python file."""
    _find(format)(job)
    return job


def _find(format: str) -> Importer:
    modules = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "job"]
    for name in [format] if format in modules else modules:  # some take a second to import
        importlib.import_module(f"{__name__}.{name}")
    if format.endswith(".py"):
        if not Path(format).is_file():
            raise InputError(f"{format}: no such file")
        defined = list(runpy.run_path(format).values())
        if found := [function for function in _registered.values() if any(function is value for value in defined)]:
            return found[-1]
        raise InputError(f"{format}: no function in it is marked with @importer")
    for entry in entry_points(group="multiplayer_wan.importers"):
        entry.load()
    if format not in _registered:
        raise InputError(f"unknown format '{format}'; the formats are {', '.join(sorted(_registered))}")
    return _registered[format]
