"""Finds a checkpoint's files: in a folder, in this package, or on the Hub."""

from collections.abc import Sequence
from pathlib import Path

from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.sources import is_local

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes and the small models inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
SMALL_MODEL = "arena-small"


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob("checkpoints/*/config.json"))


def is_shipped(source: str | Path) -> bool:
    """A folder of the same name comes first."""
    return source in shipped_names() and not Path(source).exists()


def locate(source: str | Path, patterns: Sequence[str]) -> Path:
    """The folder that holds `source`. For a Hub id, the files that match `patterns` are downloaded first."""
    if is_shipped(source):
        return SHIPPED / "checkpoints" / source
    if is_local(source):
        folder = Path(source).expanduser()
        if not folder.is_dir():
            names = " or ".join(map(repr, shipped_names()))
            raise InputError(f"{source}: no such folder; a checkpoint is a folder, a Hub id or {names}")
        return folder
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(str(source), allow_patterns=list(patterns)))
    except errors.GatedRepoError:
        problem = "the repository is gated: accept its terms on its Hub page, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = "no such folder or Hub repository; check the spelling, and run `hf auth login` if it is private"
    except errors.LocalEntryNotFoundError:
        problem = "not in the local cache, and the Hub cannot be reached; go online, or give the folder of a copy"
    raise InputError(f"{source}: {problem}")


def lasting_name(source: str | Path) -> str:
    """A name for the source that works from any working directory."""
    if is_shipped(source):
        return str(source)
    return str(Path(source).expanduser().absolute() if is_local(source) else source)
