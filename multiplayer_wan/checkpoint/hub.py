"""Finds a checkpoint's files: in a folder, in this package, or on the Hub."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)

from multiplayer_wan.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes and the small model inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
SMALL_MODEL = "arena-small"


def is_local(source: str | Path) -> bool:
    """A mistyped path must not be sent to the Hub as a name, so `a/b` is local too if the folder `a` exists."""
    path = Path(source).expanduser()
    return isinstance(source, Path) or path.exists() or len(path.parts) != 2 or path.parent.is_dir() or source[0] == "."


def locate(source: str | Path, patterns: Sequence[str]) -> Path:
    """The folder that holds `source`. For a Hub id, the files that match `patterns` are downloaded first."""
    if source == SMALL_MODEL and not Path(source).exists():
        return SHIPPED / "checkpoints" / SMALL_MODEL
    if is_local(source):
        folder = Path(source).expanduser()
        if not folder.is_dir():
            raise InputError(f"{source}: no such folder; a checkpoint is a folder, a Hub id or '{SMALL_MODEL}'")
        return folder
    try:
        return Path(snapshot_download(str(source), allow_patterns=list(patterns)))
    except GatedRepoError:
        problem = "the repository is gated: accept its terms on its Hub page, then run `hf auth login`"
    except (RepositoryNotFoundError, HFValidationError):
        problem = "no such folder or Hub repository; check the spelling, and run `hf auth login` if it is private"
    except LocalEntryNotFoundError:
        problem = "not in the local cache, and the Hub cannot be reached; go online, or give the folder of a copy"
    raise InputError(f"{source}: {problem}")


def lasting_name(source: str | Path) -> str:
    """A name for the source that works from any working directory."""
    if source == SMALL_MODEL and not Path(source).exists():
        return SMALL_MODEL
    return str(Path(source).expanduser().absolute() if is_local(source) else source)
