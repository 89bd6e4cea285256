"""Files and folders that appear whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """A hidden path to make a file or folder at. It becomes `target` if the block ends without an error."""
    workspace = target.with_name(f".{target.name}.partial")
    shutil.rmtree(workspace, ignore_errors=True)  # left behind only by a killed process
    workspace.mkdir(parents=True)
    try:
        yield workspace / target.name
        (workspace / target.name).replace(target)
    finally:
        shutil.rmtree(workspace, ignore_errors=True)
