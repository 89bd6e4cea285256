"""A training run's settings: a YAML file, and `key=value` changes from the command line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from multiplayer_wan.checkpoint.hub import SHIPPED
from multiplayer_wan.errors import InputError
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.settings import MAX_DEPTH, Settings, parse_yaml, read_yaml
from multiplayer_wan.training.run_folder import legacy_settings
from multiplayer_wan.world.game import MAX_PLAYERS

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
Share = Annotated[float, Field(ge=0, lt=1)]

MAX_STEPS, MAX_FRAMES, MAX_BATCH = 10_000_000, 1024, 4096
Step = Annotated[int, Field(ge=0, le=MAX_STEPS)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Frames = Annotated[int, Field(ge=1, le=MAX_FRAMES)]
Clips = Annotated[int, Field(ge=1, le=MAX_BATCH)]
Rate = Annotated[float, Field(gt=0, le=10)]
Weight = Annotated[float, Field(ge=0, le=100)]
Scale = Annotated[float, Field(ge=0.01, le=1000)]

_TEXT_KEYS = ("data", "out", "cache", "start")  # a folder called 2024 or no is still a folder
_SINCE_LEGACY = ("from_footage", "also_train", "pure_noise", "robust_share", "stepwise", "simulator_steps", "matching")


class Stage(Settings):
    """A part of the curriculum. Lengths are in latent frames."""

    from_step: Step = 0
    frames: Frames = Field(ge=2)
    window: Frames | None = None  # None: the model's own
    page: Frames | None = None  # frames in each pass, with the cache carried over; None: the whole clip


class Lora(Settings):
    rank: int = Field(default=16, ge=1, le=1024)
    alpha: int = Field(default=16, ge=1, le=4096)


class Distill(Settings):
    """How the teacher, which is `start`, samples. None: as its own configuration says."""

    teacher_steps: int | None = Field(default=None, ge=1, le=1000)  # rounded up to a multiple of the student's
    guidance: float | None = Field(default=None, ge=-100, le=100)


class Matching(Settings):
    """Distribution matching, as the second stage of distilling."""

    from_step: Step
    rate_factor: float = Field(default=0.1, gt=0, le=10)  # on the student's rates in this stage
    critic_rate: Rate = 1e-5
    critic_steps: int = Field(default=5, ge=1, le=100)  # the student learns in one step of so many


class FromFootage(Settings):
    """How the settings that depend on the game are taken from its footage."""

    tokens: int = Field(default=150, ge=1, le=16_384)  # in a picture, at most
    shortest_wave: Scale = 2.6  # of the geometry, in tokens on the ground; one body height if not top-down
    longest_wave: Scale = 2.0  # in spans of the logged places
    # Of the scene memory, in pixels on the ground.
    memory_cells: tuple[Scale, ...] = Field(default=(1, 3, 10), max_length=16)
    memory_rows: int = Field(default=131_071, ge=1, le=2**24)  # in each of its tables, at most


class Run(Settings):
    """What every kind of recipe has."""

    data: Folder
    out: Folder
    held_out: NonNegativeInt | tuple[str, ...] = 2  # the last so many episodes, at most half of all; or their names

    steps: Steps
    stop_after: Steps | None = None  # a step to save and stop at, which leaves the schedule as it is
    seed: int = Field(default=0, ge=0, lt=2**64)
    save_every: Steps = 200  # steps between saving, validating and sampling

    learning_rate: Rate = 1e-4
    muon_rate: Rate | None = None  # if set, the blocks' matrices are trained by Muon at this rate
    table_rate: Rate = 0.02  # for the state field's lookup tables
    warmup: Step = 0
    decay: float = Field(default=0.0, ge=0, le=1)  # the share of the steps, at the end, in which the rate falls to zero
    weight_decay: Weight = 0.01
    gradient_clip: PositiveFloat = 1.0
    ema: Share = 0.0

    @classmethod
    def load(cls, path: str | Path, changes: Sequence[str] = ()) -> Self:
        return cls.parse(*read_recipe(path, changes))

    def rate_factor(self, step: int) -> float:
        falling = (self.steps - step) / (self.decay * self.steps) if self.decay else 1
        return min(1, (step + 1) / (self.warmup + 1), falling)

    def identity(self) -> dict[str, Any]:
        """What makes a run this run. The rest may change when it is continued."""
        free = {"out", "cache", "steps", "stop_after", "micro_batch", "device", "precision", "compile", "shard"}
        free |= {"checkpointing", "offload", "workers", "tracker", "save_every", "validation_clips", "sample_frames"}
        free |= {"validation_frames", "keep", "simulator_steps", "matching", "any_game"}
        return self.model_dump(mode="json", exclude=free)


class Recipe(Run):
    """For a video model."""

    cache: Folder | None = None  # where footage is encoded to; None: out/clips

    start: str | None = Field(default=None, min_length=1)  # a checkpoint or plain Wan; None: random weights
    model: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    from_footage: FromFootage | None = None  # if set, the footage decides what `model` leaves open; not with `start`
    train: Literal["all", "attention", "lora"] = "all"
    lora: Lora = Lora()
    also_train: tuple[str, ...] = ()  # modules outside the blocks, such as `head`, that learn whole beside `train`
    frozen: tuple[str, ...] = ()  # parts of weights' names, such as `memory`, that neither learn nor are stored by LoRA
    distill: Distill | None = None  # if set, the result samples in `model.steps` steps without guidance
    matching: Matching | None = None
    any_game: bool = False  # distill even on footage whose game, rate or camera the teacher has not learned

    curriculum: tuple[Stage, ...] = Field(min_length=1)
    players: int | None = Field(default=None, ge=1, le=MAX_PLAYERS)  # None: the footage's, at most 4
    meeting_bias: Weight = 4.0  # 0: clips in which players meet are no likelier than others

    weather: bool = False  # paint night, fog, snow and the like over each clip, and caption it so
    weather_word_steps: Step = 0  # first, in which the text embedding alone learns the weathers; it is then frozen
    text_dropout: Share = 0.1
    text_noise: Weight = 0.0  # the most Gaussian noise on a caption's rows: it stands in for words that none has
    camera_dropout: Share = 0.0
    # What stands as finished chunks: the footage, the model's denoising of it, or the model's own rollout.
    history: Literal["footage", "resampled", "rollout"] = "resampled"
    clean_chunks: Share = 0.25  # the share of chunks that stand as history; in a rollout every chunk does in its turn
    pure_noise: float = Field(default=0.0, ge=0, le=1)  # the share of chunks that start as the first sampling step does
    stepwise: bool = False  # update the weights after every pass of a clip, not only after its last
    given_first: float = Field(default=0.75, ge=0, le=1)  # the share of clips whose first frame is given
    edge_loss: Weight = 0.0  # asks for edges as strong as the target's, which squared error alone blurs
    robust_share: float = Field(default=0.0, ge=0, le=1)  # of the steps, at the end, that have the pseudo-Huber loss
    weighted_loss: bool = True  # Wan's weights, which favour middling noise

    batch: Clips = 1  # clips in a step, over all processes
    micro_batch: Clips = 1  # clips that a process holds at once, at most

    device: Literal["auto", "cpu"] = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    compile: bool | None = None  # None: on a GPU
    checkpointing: bool = False
    offload: bool = False  # keep saved activations on the host
    shard: bool = False  # FSDP2 instead of DDP
    workers: int | None = Field(default=None, ge=0, le=64)  # None: 4 beside a GPU, none on the CPU

    tracker: Literal["tensorboard", "wandb", "none"] = "tensorboard"
    validation_clips: int = Field(default=2, ge=0, le=256)  # rollouts that score each saved model
    validation_frames: Frames = Field(default=21, ge=2)  # latent frames of each
    sample_frames: int = Field(default=9, ge=0, le=MAX_FRAMES)  # latent frames of each sample video; 0: none
    keep: Literal["best", "last"] = "best"  # which model becomes out/model
    simulator_steps: Step = 0  # after the video model's, unless the start brings a simulator of this game

    legacy: bool = False  # begun by release 0.2.0, whose clips and hub clock it keeps

    @classmethod
    def load(cls, path: str | Path, changes: Sequence[str] = ()) -> Self:
        """A run that release 0.2.0 saved in `out` keeps its own settings, where today's recipes and defaults differ."""
        recipe = super().load(path, changes)
        if not (saved := legacy_settings(recipe.out)):
            return recipe
        values, path = read_recipe(path)
        if path.parent == SHIPPED / "recipes":
            defining = ("start", "train", "distill")
            saved |= {key: values.get(key, cls.model_fields[key].default) for key in defining}
            values = {key: value for key, value in values.items() if key not in saved and key not in _SINCE_LEGACY}
        values = saved | values | {"legacy": True}
        for change in changes:
            _apply(change, values)
        return cls.parse(values, path)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        starts = [stage.from_step for stage in self.curriculum]
        if starts[0] != 0 or starts != sorted(set(starts)):
            raise ValueError("curriculum: from_step must start at 0 and rise")
        if self.train != "all" and not self.start:
            raise ValueError(f"train: {self.train} needs a model to start from")
        if self.distill and not self.start:
            raise ValueError("distill needs a model to start from, which is the teacher")
        if self.matching and (not self.distill or self.train != "lora"):
            raise ValueError("matching needs distill and train: lora, or set matching=null")
        if self.distill and self.model.get("guidance", 1) != 1:
            raise ValueError("model.guidance: a student has none; the teacher's is distill.guidance")
        if self.distill and any(stage.page for stage in self.curriculum):
            raise ValueError("curriculum: distill takes no page, since it always goes a chunk at a time")
        if self.weather_word_steps and (not self.weather or self.train != "all" or self.distill):
            raise ValueError("weather_word_steps needs weather: true and train: all, without distill; or set it to 0")
        if self.shard and self.muon_rate:
            raise ValueError("muon_rate needs whole matrices, so it cannot be used with shard")
        return self

    @property
    def cache_folder(self) -> Path:
        return self.cache or self.out / "clips"

    def rate_factor(self, step: int) -> float:
        matching = self.matching.rate_factor if self.matching and step >= self.matching.from_step else 1
        return matching * super().rate_factor(step)

    def config_at(self, step: int, config: ModelConfig) -> ModelConfig:
        return config.replace(window=self.stage_at(step).window or config.window)

    def stage_at(self, step: int) -> Stage:
        return [stage for stage in self.curriculum if stage.from_step <= step][-1]


def read_recipe(path: str | Path, changes: Sequence[str] = ()) -> tuple[dict[str, Any], Path]:
    """The values and their file. `path` may be a shipped recipe's name. A change is `key=value`, with dots to nest."""
    path, shipped = Path(path), SHIPPED / "recipes"
    if not path.exists() and path.parent in (Path(), Path("recipes")):
        path = shipped / f"{path.stem}.yaml"
        if not path.exists():
            names = ", ".join(sorted(recipe.stem for recipe in shipped.glob("*.yaml")))
            raise InputError(f"{path.stem}: no such file or shipped recipe; those are {names}")
    values = read_yaml(path)
    for change in changes:
        _apply(change, values)
    return values, path


def _apply(change: str, values: Any) -> None:
    key, equals, text = change.partition("=")
    if not equals:
        raise InputError(f"{change}: a change to a recipe is written key=value")
    *path, last = key.split(".")
    if len(path) > MAX_DEPTH:
        raise InputError(f"{path[0]}: nested deeper than the limit of {MAX_DEPTH} levels")
    value = text if key in _TEXT_KEYS and text != "null" else parse_yaml(text, key)
    try:
        for name in path:
            values = values[int(name)] if isinstance(values, list) else values.setdefault(name, {})
        values[int(last) if isinstance(values, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise InputError(f"{change}: the recipe has no {'.'.join(path)} with keys inside it") from None
