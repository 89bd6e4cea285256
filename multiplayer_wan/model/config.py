"""Everything that defines a model apart from its weights. The defaults are the full size, with sound settings."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from multiplayer_wan.settings import Settings


class HashGrid(Settings):
    """One grid of the scene memory, laid over every surface of the level and hashed into a table."""

    cell: PositiveFloat  # metres
    rows: PositiveInt


class Geometry(Settings):
    """How tokens learn which place in the world they show. Wavelengths are in metres."""

    flat: bool = False  # places differ in x and y only, as under a top-down camera
    shortest: PositiveFloat = 2.0
    longest: PositiveFloat = 128.0
    share: float = Field(default=0.5, ge=0, le=1)  # of RoPE's row and column angles, the slowest, that follow the place
    added: bool = False  # to those angles, with a gain that starts at zero, as trained weights need; False: instead


class ModelConfig(Settings):
    # The backbone: Wan2.2-TI2V-5B.
    dim: PositiveInt = 3072
    ffn_dim: PositiveInt = 14336
    heads: PositiveInt = 24
    layers: NonNegativeInt = 30
    freq_dim: PositiveInt = 256
    text_dim: NonNegativeInt = 4096  # 0: the model takes no text
    patch: PositiveInt = 2

    # The picture.
    codec: Literal["wan", "pixels"] = "wan"
    height: PositiveInt = 352
    width: PositiveInt = 640
    pixel_mean: float = 127.5  # the pixel codec's latents are (value - mean) / std
    pixel_std: PositiveFloat = 127.5

    # Time, in latent frames.
    chunk: PositiveInt = 3
    window: PositiveInt = 21
    older_frames: NonNegativeInt = 0  # kept beyond the window: every `older_stride`-th frame, so many of them
    older_stride: PositiveInt = 4
    group_period: PositiveInt = 12
    time_bands: tuple[NonNegativeInt, ...] = tuple(range(12))  # which of Wan's time frequencies to keep; 0 is fastest

    # Actions.
    buttons: NonNegativeInt = 0
    axes: NonNegativeInt = 0
    axis_unit: PositiveFloat = 15.0
    action_layers: tuple[NonNegativeInt, ...] | None = None  # None: every layer
    action_rows: PositiveInt = 12  # rows that each latent frame reads
    action_lookahead: NonNegativeInt = 0  # of those, rows that lie in the frame's future
    button_clock: Literal["chunk", "clip"] = "chunk"  # where the buttons' rotation counts from

    # Cameras and the hierarchy.
    camera: Literal["world", "first_view", "none"] = "world"
    communication: Literal["hierarchy", "global", "all", "none"] = "hierarchy"
    groups: Literal["published", "sight"] = "published"
    mates: NonNegativeInt = 4  # in a group by sight, unless the player sees more
    local_hubs: NonNegativeInt = 5
    global_hubs: NonNegativeInt = 6
    hub_clock: Literal["frame", "list", "chunk"] = "frame"
    code_pool: PositiveInt = 10  # 1: players carry no code
    code_strength: NonNegativeFloat = 1.0
    draws_dead: bool = False  # False: a dead or absent player's view is blank and nobody reads it

    geometry: Geometry | None = None
    adapters: tuple[str, ...] = ()  # from outside this package, by the names that they were registered under

    # The world state, drawn into each camera.
    state_field: bool = False
    scene_memory: tuple[HashGrid, ...] = ()  # needs a level mesh

    # Sampling.
    history_noise: float = Field(default=0.0, ge=0, lt=1)  # mixed into finished chunks, so that errors are not copied
    commit: bool = True  # False: the cache keeps the last step's keys, which saves a pass; for models distilled so
    prediction: Literal["velocity", "clean"] = "velocity"
    precondition: bool = False  # scale the input by its share of signal, so that a narrow model is not swamped by noise
    shift: PositiveFloat = 5.0
    truncate_timesteps: bool = False
    steps: int = Field(default=50, ge=1, le=1000)
    guidance: float = 5.0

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

    def video_frames(self, latent_frames: int) -> int:
        return max(0, (latent_frames - 1) * self.time_stride + 1)

    def latent_frames(self, video_frames: int) -> int:
        """The fewest latent frames that cover so many video frames."""
        return 1 + -(-(video_frames - 1) // self.time_stride)

    def has_actions(self, layer: int) -> bool:
        return self.action_layers is None or layer in self.action_layers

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
