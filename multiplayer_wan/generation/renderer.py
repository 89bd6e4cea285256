"""From a world's controls to the pictures of the views that are watched. V is those views."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from multiplayer_wan.checkpoint.checkpoint import Checkpoint
from multiplayer_wan.errors import InputError, MpwanError
from multiplayer_wan.generation.memory import check_fit
from multiplayer_wan.generation.sampler import Kept, Sampler
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import can_compile, keep_freed_memory, to_device
from multiplayer_wan.model.backends.view_parallel import ViewSplit
from multiplayer_wan.codecs.text import NEGATIVE_PROMPT
from multiplayer_wan.settings import Settings

# Compiling takes 20 to 40 s. It repays runs whose products come to at least so many FLOPs: a minute or two of work.
COMPILE_ABOVE = {"cpu": 5e13, "cuda": 2e16}


class Sampling(Settings):
    """The keyword options of `WorldModel.session`, `.stream` and `.generate`. None leaves the choice to the model."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    steps: int | None = Field(default=None, ge=1, le=1000)
    guidance: float | None = None
    negative_prompt: str = NEGATIVE_PROMPT
    compile: bool | None = None
    shared: bool = False  # share the views out over the processes of torch.distributed
    background: bool = False  # on a CPU, commit each chunk on a second thread, while the next actions are gathered


class Pictures(NamedTuple):
    """A chunk that a GPU may still be working on."""

    frames: Tensor  # on the host
    finite: Tensor  # [V, steps]
    chunk: int
    arrival: torch.cuda.Event | None

    def wait(self) -> np.ndarray:
        """uint8 [V, n, H, W, 3]"""
        if self.arrival:
            self.arrival.synchronize()
        if not all(flags := self.finite.all(0).tolist()):
            raise MpwanError(
                f"the latents stopped being finite at denoising step {flags.index(False) + 1} of {len(flags)} "
                f"in chunk {self.chunk}: the weights or the inputs are out of range"
            )
        return self.frames.numpy()


class _Chunk(NamedTuple):
    controls: Controls  # of all players
    views: tuple[int, ...]
    kept: Kept | None  # of this process's share of `views`


class Renderer:
    """When the views or the captions change, the cache is filled anew from the latents of the last window."""

    def __init__(
        self,
        model: Checkpoint,
        sampling: Sampling,
        captions: Sequence[str],
        given: np.ndarray,
        views: tuple[int, ...],
        expected_frames: int | None,
    ) -> None:
        """`given` holds every player's first frames, if any."""
        config, device = model.config, model.transformer.device
        self._model, self._sampling, self._device, self.views = model, sampling, device, views
        self._steps = sampling.steps or config.steps
        self._guidance = config.guidance if sampling.guidance is None else sampling.guidance
        self._shares = ViewSplit.of(len(views)) if sampling.shared else None
        self._sampler: Sampler | None = None
        self._committing: Future[None] | None = None
        codec = model.light_decoder or model.codec  # loaded first, so that the room which it takes is not counted on
        self.prompt(captions)

        passes = len(self._own(views)) * max(1, len(self._texts)) * (self._steps + 1)
        self._compile = (
            repays_compiling(model, passes, expected_frames) if sampling.compile is None else sampling.compile
        )
        nothing = torch.zeros(len(given), config.channels, 0, *config.latent_size, device=device)
        self._given = model.codec.encode(given) if given.shape[1] else nothing
        self._decode = codec.decoder(self._compile)
        self._decoding = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._committer = ThreadPoolExecutor(1) if sampling.background and not (self._compile or self._shares) else None
        # A generator for each player, so that its noise is the same whoever else is drawn, and wherever.
        seeds = np.random.SeedSequence(sampling.seed).generate_state(len(given), np.uint64)
        self._noises = [torch.Generator(device).manual_seed(seed) for seed in seeds.tolist()]
        reach = config.window - 1 + config.older_frames * config.older_stride
        self._past: deque[_Chunk] = deque(maxlen=-(-reach // config.chunk))
        keep_freed_memory(device)

    def prompt(self, captions: Sequence[str]) -> None:
        """One for each player. With none but empty ones there is no guidance."""
        has_text, players = self._model.config.text_dim > 0, len(captions)
        guided = has_text and self._guidance != 1 and any(captions)
        prompts = [*captions, *[self._sampling.negative_prompt] * players * guided]
        self._make_room(self.views, guided, encodes_text=bool(self._model.new_captions(prompts)))
        self._texts = self._model.encode_text(prompts).split(players) if has_text else ()

    def watch(self, views: tuple[int, ...]) -> None:
        if views != self.views:
            if self._shares:
                raise InputError("the views of a world that processes share cannot change")
            self._make_room(views, guided=len(self._texts) > 1)
            self.views = views

    def draw(self, controls: Controls) -> Pictures:
        """`controls` are every player's."""
        config, device, own = self._model.config, self._device, self._own(self.views)
        first, shape = int(controls.frames[0, 0]), (config.channels, config.chunk, *config.latent_size)
        if not own:
            self._past.append(_Chunk(controls, (), None))
            return self._decoded(torch.zeros(0, *shape, device=device), torch.ones(0, dtype=torch.bool), first)
        self._finish_commit()
        sampler = self._sampler = self._sampler or self._new_sampler()
        draws = (1 + (config.history_noise > 0), *shape)
        noise, *more = torch.stack([torch.randn(draws, generator=self._noises[p], device=device) for p in own], 1)
        hidden = ~controls.present[0].T[own]
        blank = to_device(hidden, device) if hidden.any() and not config.draws_dead else None
        given = torch.stack([self._given[player, :, first : first + config.chunk] for player in own])
        latents = sampler.sample(controls.of_views(self.views), noise, given, blank, *more)
        self._past.append(_Chunk(controls, self.views, sampler.kept))
        pictures = self._decoded(latents, sampler.finite, first)
        if self._decoding:  # a GPU can be at this while the host waits for the next actions
            sampler.commit()
        elif self._committer:
            self._committing = self._committer.submit(sampler.commit)
        return pictures

    def _finish_commit(self) -> None:
        committing, self._committing = self._committing, None
        if committing:
            committing.result()

    def _decoded(self, latents: Tensor, finite: Tensor, first_frame: int) -> Pictures:
        """On a GPU it has a stream of its own, so the next passes need not wait for it."""
        stream, shares = self._decoding, self._shares
        if stream:
            stream.wait_stream(torch.cuda.current_stream(self._device))
            for tensor in (latents, finite):
                if tensor.is_cuda:
                    tensor.record_stream(stream)
        with torch.cuda.stream(stream):
            results = [self._decode(latents, self._own(self.views)), finite.expand(len(latents), -1)]
            if shares:
                results = [shares.gathered(result.contiguous()) for result in results]
            frames, finite = (result.to("cpu", non_blocking=True) for result in results)
        return Pictures(
            frames, finite, first_frame // self._model.config.chunk, stream.record_event() if stream else None
        )

    def _own(self, views: tuple[int, ...]) -> list[int]:
        return [views[place] for place in self._shares.own] if self._shares else list(views)

    def _make_room(self, views: tuple[int, ...], guided: bool, encodes_text: bool = False) -> None:
        self._finish_commit()
        self._sampler = None
        check_fit(self._model, len(self._own(views)), guided, encodes_text)

    def _new_sampler(self) -> Sampler:
        """A view that was not watched is remembered as that of an absent player."""
        config, own = self._model.config, self._own(self.views)
        options: dict[str, Any] = {"steps": self._steps, "guidance": self._guidance, "compile": self._compile}
        sampler = Sampler(self._model.transformer, *(text[own] for text in self._texts), **options, shares=self._shares)
        blank = torch.zeros(config.channels, config.chunk, *config.latent_size, device=self._device)
        for controls, views, kept in self._past:
            known = dict(zip(self._own(views), kept.latents, strict=True)) if kept else {}
            latents = torch.stack([known.get(player, blank) for player in own])
            then = controls.of_views(self.views)
            then = replace(then, present=then.present & np.isin(self.views, views))
            sampler.recall(then, Kept(latents, kept.timesteps if kept else 1000 * config.history_noise))
        return sampler


def repays_compiling(model: Checkpoint, view_passes: int, frames: int | None) -> bool:
    """`view_passes` is how often one view goes through the network for each chunk."""
    config, device = model.config, model.transformer.device.type
    if not can_compile(model.transformer.device):
        return False
    weights = sum(weight.numel() for weight in model.transformer.blocks.parameters())
    if frames is None:  # live, where a small model would only stall each time that the views change
        return device == "cuda" and weights > 1e8
    tokens = view_passes * config.latent_frames(frames) * config.grid[0] * config.grid[1]
    return 2 * tokens * weights > COMPILE_ABOVE[device]
