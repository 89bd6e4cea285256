"""Everything that defines a model apart from its weights. The defaults are the full size, with sound settings."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from multiplayer_wan.settings import Settings
from multiplayer_wan.world.game import EntityKind

MAX_WEIGHTS = 20_000_000_000  # over twice the published model's
TEXT_LENGTH = 512  # of umT5's captions
MAX_SIDE, MAX_VIEW_TOKENS = 4096, 16384
UNCHOSEN_SIDE = 16 * math.lcm(*range(1, 33))  # stands in until footage decides; whole tokens of any usual patch

Scale = Annotated[float, Field(ge=1e-9, le=1e9)]  # safe to multiply and divide by in float32


class HashGrid(Settings):
    """One grid of the scene memory, laid over every surface of the level and hashed into a table."""

    cell: Scale  # metres
    rows: int = Field(ge=1, le=2**26)


class Geometry(Settings):
    """How tokens learn which place in the world they show. Wavelengths are in metres."""

    flat: bool = False  # places differ in x and y only, as under a top-down camera
    shortest: Scale = 2.0
    longest: Scale = 128.0
    share: float = Field(default=0.5, ge=0, le=1)  # of RoPE's row and column angles, the slowest, that follow the place
    added: bool = False  # to those angles, with a gain that starts at zero, as trained weights need; False: instead


class ModelConfig(Settings):
    # The backbone: Wan2.2-TI2V-5B.
    dim: int = Field(default=3072, ge=1, le=16384)
    ffn_dim: int = Field(default=14336, ge=1, le=65536)
    heads: int = Field(default=24, ge=1, le=256)
    layers: int = Field(default=30, ge=0, le=128)
    freq_dim: int = Field(default=256, ge=2, le=4096, multiple_of=2)
    text_dim: int = Field(default=4096, ge=0, le=16384)  # 0: the model takes no text
    text_encoder: str | None = None  # the Hub id or folder of a sentence encoder; None: Wan's umT5
    patch: int = Field(default=2, ge=1, le=64)

    # The picture.
    codec: Literal["wan", "pixels"] = "wan"
    height: PositiveInt = 352
    width: PositiveInt = 640
    pixel_mean: float = Field(default=127.5, ge=0, le=255)  # the pixel codec's latents are (value - mean) / std
    pixel_std: Scale = 127.5

    # Time, in latent frames.
    chunk: int = Field(default=3, ge=1, le=64)
    window: int = Field(default=21, ge=1, le=1024)
    older_frames: int = Field(default=0, ge=0, le=1024)  # kept beyond the window, one in `older_stride`
    older_stride: int = Field(default=4, ge=1, le=100_000)
    group_period: int = Field(default=12, ge=1, le=1_000_000)
    time_bands: tuple[NonNegativeInt, ...] = tuple(range(12))  # which of Wan's time frequencies to keep; 0 is fastest

    # Actions.
    buttons: int = Field(default=0, ge=0, le=1024)
    axes: int = Field(default=0, ge=0, le=256)
    axis_unit: Scale = 15.0
    action_layers: tuple[NonNegativeInt, ...] | None = None  # None: every layer
    action_rows: int = Field(default=12, ge=1, le=256)  # rows that each latent frame reads
    action_lookahead: int = Field(default=0, ge=0, le=256)  # of those, rows that lie in the frame's future
    button_clock: Literal["chunk", "clip"] = "chunk"  # where the buttons' rotation counts from

    # Cameras and the hierarchy.
    camera: Literal["world", "first_view", "none"] = "world"
    communication: Literal["hierarchy", "global", "all", "none"] = "hierarchy"
    groups: Literal["published", "sight"] = "published"
    mates: int = Field(default=4, ge=0, le=1024)  # in a group by sight, unless the player sees more
    local_hubs: int = Field(default=5, ge=0, le=256)
    global_hubs: int = Field(default=6, ge=0, le=256)
    hub_clock: Literal["frame", "list", "chunk"] = "frame"
    code_pool: PositiveInt = 10  # 1: players carry no code
    code_strength: float = Field(default=1.0, ge=0, le=1000)
    draws_dead: bool = False  # False: a dead or absent player's view is blank and nobody reads it

    geometry: Geometry | None = None
    adapters: tuple[str, ...] = ()  # from outside this package, by the names that they were registered under

    # The world state, drawn into each camera.
    state_field: bool = False
    scene_memory: tuple[HashGrid, ...] = Field(default=(), max_length=16)  # needs a level mesh
    entities: tuple[EntityKind, ...] = Field(default=(), max_length=64)  # drawn as sprites; lengths are in metres

    # Sampling.
    history_noise: float = Field(default=0.0, ge=0, lt=1)  # mixed into finished chunks, so that errors are not copied
    commit: bool = True  # False: the cache keeps the last step's keys, which saves a pass; for models distilled so
    caches_noise: bool = False  # without `commit`, even a single step keeps its keys, though they are of pure noise
    prediction: Literal["velocity", "clean"] = "velocity"
    precondition: bool = False  # scale the input by its share of signal, so that a narrow model is not swamped by noise
    precondition_floor: float = Field(default=0.0, ge=0, le=1)  # of that scale; at 0, pure noise is not seen at all
    shift: float = Field(default=5.0, ge=0.001, le=1000)
    sigma_min: float = Field(default=0.0, ge=0, lt=1)  # the schedule ends here, and its last step goes straight to x0
    truncate_timesteps: bool = False
    steps: int = Field(default=50, ge=1, le=1000)
    guidance: float = Field(default=5.0, ge=-1000, le=1000)

    @property
    def head_dim(self) -> int:
        return self.dim // self.heads

    @property
    def space_angles(self) -> int:
        """Rotation angles of a head for rows, and as many for columns."""
        return self.head_dim // 6

    @property
    def time_angles(self) -> int:
        """The angles that Wan gives to time. Here the time bands share them with the player code."""
        return self.head_dim // 2 - 2 * self.space_angles

    @property
    def text_length(self) -> int:
        """Rows of an encoded caption, padding included."""
        return 2 if self.text_encoder else TEXT_LENGTH

    @property
    def needs_base(self) -> bool:
        """Whether it uses Wan's VAE or text encoder."""
        return self.codec == "wan" or (self.text_dim > 0 and not self.text_encoder)

    @property
    def channels(self) -> int:
        return 48 if self.codec == "wan" else 3

    @property
    def time_stride(self) -> int:
        """Video frames in each latent frame but the first, which holds one."""
        return 4 if self.codec == "wan" else 1

    @property
    def space_stride(self) -> int:
        return 16 if self.codec == "wan" else 1

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def latent_size(self) -> tuple[int, int]:
        return self.height // self.space_stride, self.width // self.space_stride

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of tokens in one view."""
        return self.latent_size[0] // self.patch, self.latent_size[1] // self.patch

    @property
    def needs_poses(self) -> bool:
        return self.camera != "none" or self.state_field or self.geometry is not None or self.groups == "sight"

    @property
    def rough_weight_count(self) -> int:
        """The large matrices only, counted without building the model."""
        dim, wide = self.dim, self.dim + self.action_rows * self.axes
        attention = 4 * dim * dim
        block = attention * (2 if self.text_dim else 1) + 2 * dim * self.ffn_dim
        actions = bool(self.buttons) * attention + bool(self.axes) * (attention + wide * (wide + dim))
        around = dim * (8 * dim + self.text_dim + self.freq_dim + 2 * self.channels * self.patch**2)
        tables = 4 * sum(grid.rows for grid in self.scene_memory)
        return around + tables + sum(block + self.has_actions(layer) * actions for layer in range(self.layers))

    def video_frames(self, latent_frames: int) -> int:
        return max(0, (latent_frames - 1) * self.time_stride + 1)

    def latent_frames(self, video_frames: int) -> int:
        """The fewest latent frames that cover so many video frames."""
        return 1 + -(-(video_frames - 1) // self.time_stride)

    def to_dict(self) -> dict[str, Any]:
        """PEFT reads a model's `config` through this."""
        return self.model_dump()

    def commits(self, steps: int) -> bool:
        """Whether a chunk that is sampled in so many steps gets a commit pass."""
        return self.commit or (steps == 1 and not self.caches_noise)

    def has_actions(self, layer: int) -> bool:
        return self.action_layers is None or layer in self.action_layers

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if any(MAX_SIDE < side != UNCHOSEN_SIDE for side in self.size):
            raise ValueError(f"height and width must be at most {MAX_SIDE}")
        if UNCHOSEN_SIDE not in self.size and (tokens := math.prod(self.grid)) > MAX_VIEW_TOKENS:
            raise ValueError(f"height, width and patch give {tokens} tokens a picture; the limit is {MAX_VIEW_TOKENS}")
        if (weights := self.rough_weight_count) > MAX_WEIGHTS:
            raise ValueError(
                f"dim, ffn_dim and layers give about {weights / 1e9:.0f} billion weights; "
                f"the limit is {MAX_WEIGHTS / 1e9:.0f} billion"
            )
        return self

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        side = self.space_stride * self.patch
        code_angles = self.code_pool if self.code_pool > 1 else 0
        if self.dim % (2 * self.heads):
            raise ValueError("dim must be heads times an even number")
        if self.height % side or self.width % side:
            raise ValueError(f"height and width must be multiples of {side}")
        if len(self.time_bands) + code_angles > self.time_angles or max(self.time_bands, default=0) >= self.time_angles:
            raise ValueError(f"time_bands and code_pool must fit in {self.time_angles} angles at this head width")
        if self.scene_memory and not self.state_field:
            raise ValueError("scene_memory needs state_field")
        if self.group_period % self.chunk:
            raise ValueError("group_period must be a multiple of chunk")
        if any(layer >= self.layers for layer in self.action_layers or ()):
            raise ValueError(f"action_layers must be below {self.layers}")
        return self


# The published Multics weights depend on these oddities; docs/model.md explains each.
PUBLISHED = ModelConfig(
    buttons=23,
    axes=2,
    time_bands=tuple(range(16, 22)),
    action_lookahead=4,
    button_clock="clip",
    camera="first_view",
    hub_clock="list",
    draws_dead=True,
    truncate_timesteps=True,
)
