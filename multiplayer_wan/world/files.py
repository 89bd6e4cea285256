"""The small files of levels, states and simulators."""

from pathlib import Path


def write_whole(path: Path, contents: bytes) -> None:
    """What was at `path` stays until the new file is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
