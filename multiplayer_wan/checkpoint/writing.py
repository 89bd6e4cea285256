"""Writes our checkpoint folders, and uploads them."""

import os
import shutil
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from multiplayer_wan.atomic import atomically
from multiplayer_wan.checkpoint import lora
from multiplayer_wan.checkpoint.card import model_card
from multiplayer_wan.checkpoint.folder import CARD, COMPANIONS, CONFIG, WEIGHTS, Manifest
from multiplayer_wan.checkpoint.hub import is_shipped
from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.footage.sources import is_local


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Returns once the file is on the disk itself."""
    path.touch()
    mode = path.stat().st_mode  # safetensors would make the file private to its owner
    try:
        save_file({key: tensor.detach().contiguous() for key, tensor in tensors.items()}, path, metadata)
    except SafetensorError as error:
        raise MpwanError(f"could not write {path.name}; what was saved before is whole. {error}") from None
    path.chmod(mode)
    with path.open("ab") as file:
        os.fsync(file.fileno())


def write_checkpoint(
    folder: Path, manifest: Manifest, tensors: Mapping[str, Tensor], lora_settings: str | None = None
) -> None:
    """With `lora_settings`, PEFT's JSON, the LoRA matrices among `tensors` go to PEFT's files."""
    if any(not entry.name.startswith(".") for entry in folder.glob("*")) and Manifest.read(folder) is None:
        raise InputError(f"{folder}: holds other files; save to a new or empty folder")
    matrices = {name: tensor for key, tensor in tensors.items() if (name := lora.peft_name(key))}
    # Every file is written in full before any replaces an old one, which may still be mapped into memory.
    with ExitStack() as stack:

        def new(name: str) -> Path:
            return stack.enter_context(atomically(folder / name))

        write_tensors(new(WEIGHTS), {key: tensor for key, tensor in tensors.items() if not lora.peft_name(key)})
        if lora_settings:
            new(lora.SETTINGS).write_text(lora_settings, "utf-8")
            write_tensors(new(lora.WEIGHTS), matrices)
        new(CONFIG).write_text(manifest.as_json(), "utf-8")
    for name in () if lora_settings else (lora.SETTINGS, lora.WEIGHTS):
        (folder / name).unlink(missing_ok=True)
    write_card(folder, manifest)


def write_card(folder: Path, manifest: Manifest) -> None:
    with atomically(folder / CARD) as path:
        path.write_text(model_card(manifest, folder), "utf-8")


def copy_file(source: Path, folder: Path) -> None:
    with atomically(folder / source.name) as path:
        shutil.copyfile(source, path)


def push(
    folder: Path, repository: str, *, private: bool = True, base: str | None = None, start: str | None = None
) -> str:
    """Upload a checkpoint and return its address. `base` and `start` are Hub ids for what it names by local path."""
    manifest = Manifest.read(folder)
    if manifest is None:
        raise InputError(f"{folder}: not one of our checkpoints; a training run keeps its result in model/")
    if manifest.start:
        same = base if manifest.start.source == manifest.base else None
        manifest = manifest.replace(start=manifest.start.replace(source=start or same or manifest.start.source))
    manifest = manifest.replace(base=base or manifest.base)
    for role, source in (("base", manifest.base), ("start", manifest.start and manifest.start.source)):
        if source and not is_shipped(source) and is_local(source):
            raise InputError(f"{folder}: its {role} is the folder {source}; give that model's Hub id as --{role}")

    names = [WEIGHTS, *([lora.SETTINGS, lora.WEIGHTS] if manifest.start else [])]
    companions = (
        path for path in folder.rglob("*") if any(fnmatch(str(path.relative_to(folder)), p) for p in COMPANIONS)
    )
    paths = [*(folder / name for name in names), *filter(Path.is_file, companions)]
    files: dict[str, Path | bytes] = {path.relative_to(folder).as_posix(): path for path in paths}
    files |= {CONFIG: manifest.as_json().encode(), CARD: model_card(manifest, folder).encode()}
    hub = HfApi()
    try:
        address = hub.create_repo(repository, private=private, exist_ok=True)
        if private and not hub.repo_info(address.repo_id).private:
            raise InputError(f"{repository}: exists and is public; pass --public to publish there")
        uploads = [CommitOperationAdd(name, content) for name, content in files.items()]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* commit a data file")  # the starting scene's logs belong here
            hub.create_commit(address.repo_id, uploads, commit_message="Upload the model")
    except HFValidationError:
        raise InputError(f"{repository}: a Hub id looks like name/model") from None
    except (HfHubHTTPError, OfflineModeIsEnabled) as error:
        reason = str(error).strip().splitlines()[0]
        raise MpwanError(
            f"{repository}: not uploaded; run `hf auth login` with a token that can write. {reason}"
        ) from None
    return str(address)
