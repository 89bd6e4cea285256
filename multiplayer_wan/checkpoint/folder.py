"""Our own checkpoint format: `config.json`, `model.safetensors` and a model card."""

import json
from pathlib import Path
from typing import Literal, Self

from multiplayer_wan.errors import InputError
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.settings import Settings
from multiplayer_wan.world.game import Game

FORMAT_VERSION = 1
CONFIG, WEIGHTS, CARD, SCENE = "config.json", "model.safetensors", "README.md", "scene"


class Manifest(Settings):
    """The contents of `config.json`."""

    format_version: Literal[1] = 1
    model: ModelConfig
    game: Game
    base: str | None = None  # the Hub id or folder that has the VAE and the text encoder

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the folder is not one of our checkpoints."""
        path = folder / CONFIG
        if not path.is_file():
            return None
        try:
            values = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path}: not valid JSON: {error}") from None
        if not isinstance(values, dict) or "format_version" not in values:
            return None
        if isinstance(values["format_version"], int) and values["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: format {values['format_version']} is newer than this release; upgrade it")
        return cls.parse(values, path)
