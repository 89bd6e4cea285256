"""Draws training clips from encoded footage. A clip depends only on the seed and its number, so order is free."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.codecs.text import negative_prompt
from multiplayer_wan.footage.segments import Segment, read_part
from multiplayer_wan.model.conditioning import Conditioner, shown
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.training.data.encoding import read_caption, segments_folder
from multiplayer_wan.training.data.weather import Forecast
from multiplayer_wan.training.setup import Setup
from multiplayer_wan.world.relevance import Relevance
from multiplayer_wan.world.state import Actions, States

CANDIDATES = 4  # drawn for each clip; one is kept, more likely one in which live players meet


@dataclass(frozen=True, eq=False)
class Batch:
    latents: Tensor  # [B, P, channels, F, h, w] as stored: uint8 for pixels
    controls: Controls
    text: Tensor | None  # [B, P, text length, text width]
    scored: Tensor  # bool [B, P, F]: the views of live players
    seeds: tuple[int, ...]  # for each clip's noise
    names: tuple[str, ...]
    negative: Tensor | None = None  # like `text`: what a teacher is guided against

    @classmethod
    def join(cls, clips: Sequence["Batch"]) -> "Batch":
        texts = [clip.text for clip in clips if clip.text is not None]
        # Guiding a clip against its own text changes nothing.
        negatives = [text if clip.negative is None else clip.negative for clip, text in zip(clips, texts, strict=False)]
        return cls(
            torch.cat([clip.latents for clip in clips]),
            Controls.join([clip.controls for clip in clips], axis=0),
            torch.cat(texts) if texts else None,
            torch.cat([clip.scored for clip in clips]),
            tuple(seed for clip in clips for seed in clip.seeds),
            tuple(name for clip in clips for name in clip.names),
            torch.cat(negatives) if any(clip.negative is not None for clip in clips) else None,
        )


def padded(captions: Iterable[Tensor], length: int) -> Tensor:
    """[1, P, length, text width]"""
    rows = [torch.nn.functional.pad(caption, (0, 0, 0, length - len(caption))) for caption in captions]
    return torch.stack(rows)[None].bfloat16()


def with_text_noise(text: Tensor, most: float, random: np.random.Generator) -> Tensor:
    """[B, ..., text width]. Each of B draws its strength, and one noise for all its rows. Padding stays zero."""
    shape = (len(text), *(1,) * (text.ndim - 2))
    noise = random.uniform(0, most, (*shape, 1)) * random.standard_normal((*shape, text.shape[-1]), np.float32)
    return text + torch.from_numpy(noise).to(text.dtype) * text.any(-1, keepdim=True)


class Place(NamedTuple):
    path: Path
    segment: Segment
    start: int  # latent frame
    players: list[int]  # of the episode; repeated, as absent, where it has too few
    lead_in: States
    actions: Actions  # a row for each frame
    states: States
    forecast: Forecast | None = None

    @property
    def captions(self) -> list[str]:
        return [self.forecast.caption if self.forecast else self.segment.captions[player] for player in self.players]


class Clips:
    """`clips[numbers, frames]` is a batch of clips of so many latent frames."""

    def __init__(self, setup: Setup, held_out: bool) -> None:
        self._setup, self._held_out = setup, held_out
        excluded = set(setup.held_out)
        self._segments = [
            (name, number, length)
            for name, lengths in setup.index.episodes.items()
            if (name in excluded) == held_out
            for number, length in enumerate(lengths)
        ]
        self._ends = np.cumsum([length for *_, length in self._segments])

    @cached_property
    def _read(self) -> Callable[[Path], Segment]:
        """Made on first use, because a worker that is not forked gets this object by pickling."""
        return lru_cache(maxsize=1024)(Segment.read)

    def __getitem__(self, key: tuple[Sequence[int], int]) -> Batch:
        return Batch.join([self._draw(number, key[1]) for number in key[0]])

    def place(self, number: int, frames: int) -> Place:
        """Where the clip of that number is."""
        return self._choose(self._random(number), frames)

    def latents(self, place: Place, frames: int) -> Tensor:
        """[P, channels, F, h, w], as stored."""
        latents = read_part(place.path, "latents", place.players, slice(place.start, place.start + frames))
        assert latents is not None
        if place.start and (stride := self._setup.index.encoding.opening_stride):
            opening = read_part(place.path, "openings", place.players, slice(at := place.start // stride, at + 1))
            assert opening is not None
            latents[:, :1] = opening
        return (place.forecast.painted(latents) if place.forecast else latents).transpose(1, 2)

    def _random(self, number: int) -> np.random.Generator:
        """Held-out clips ignore the seed, so that the scores of different runs can be compared."""
        return np.random.default_rng([number] if self._held_out else [number, 1, self._setup.recipe.seed])

    def _choose(self, random: np.random.Generator, frames: int) -> Place:
        places = [self._place(random, frames) for _ in range(CANDIDATES)]
        appeal = np.array([self._appeal(place) for place in places]) + 1e-9
        place = places[random.choice(CANDIDATES, p=appeal / appeal.sum())]
        return place._replace(forecast=Forecast.draw(random)) if self._setup.recipe.weather else place

    def _draw(self, number: int, frames: int) -> Batch:
        setup, recipe, config, random = self._setup, self._setup.recipe, self._setup.config, self._random(number)
        path, segment, start, players, lead_in, actions, states, forecast = place = self._choose(random, frames)

        codes = random.permutation(max(config.code_pool, setup.players))[: setup.players] % config.code_pool
        colours = segment.colours and [segment.colours[player] for player in players]
        surfaces = read_part(path, "surfaces", players, slice(start, start + frames))
        conditioner = Conditioner(config, setup.game, setup.index.game, lead_in, codes, colours)
        controls, _ = conditioner.advance(
            actions[:-1], states, setup.level, None if surfaces is None else surfaces.numpy()
        )
        given = segment.membership
        if given is not None and given.shape[1:] == controls.membership.shape[2:] and len(set(players)) == len(players):
            controls = replace(controls, membership=given[None, start : start + frames][..., players])

        text = negative = None
        if config.text_dim:
            dropped = not self._held_out and random.random() < recipe.text_dropout
            captions = [""] * len(players) if dropped else place.captions
            given_text = None if dropped or forecast else read_part(path, "text", players)
            rows = [read_caption(setup, caption) for caption in captions] if given_text is None else given_text
            text = padded(rows, config.text_length)
            if recipe.text_noise and not (dropped or self._held_out):
                text = with_text_noise(text, recipe.text_noise, random)
            if setup.is_guided and (any(captions) or given_text is not None):  # as in generation: only with a caption
                negative = padded([read_caption(setup, negative_prompt(config))] * len(players), config.text_length)
            if forecast and dropped:  # with no caption, the weather stays as it is
                place = place._replace(forecast=forecast._replace(before=forecast.weather))
        scored = torch.from_numpy(shown(config, states)[None, :, :: config.time_stride].copy())
        if place.forecast and place.forecast.before != place.forecast.weather:
            scored[..., 0] = False
        return Batch(
            self.latents(place, frames)[None],
            controls,
            text,
            scored,
            (int(random.integers(2**62)),),
            (f"{path.parent.name}/{path.name} from latent frame {start}, players {players}",),
            negative,
        )

    def _place(self, random: np.random.Generator, frames: int) -> Place:
        config, wanted = self._setup.config, self._setup.players
        name, number, length = self._segments[np.searchsorted(self._ends, random.integers(self._ends[-1]), "right")]
        path = self._setup.index.path(segments_folder(self._setup), name, number)
        segment = self._read(path).padded_to(config.video_frames(frames))
        start = 0
        if stride := 1 if config.codec == "pixels" else self._setup.index.encoding.opening_stride:
            start = stride * int(random.integers(max(0, config.latent_frames(length) - frames) // stride + 1))
        players = np.resize(random.permutation(segment.states.players), wanted).tolist()
        first = segment.lead_in + start * config.time_stride
        states = segment.states[: first + config.video_frames(frames)].of_players(players)
        real = (np.arange(wanted) < segment.states.players)[:, None]
        states = replace(states, present=states.present & real, alive=states.alive & real)
        actions = segment.actions[first - segment.lead_in : len(states) - segment.lead_in].of_players(players)
        return Place(path, segment, start, players, states[:first], actions, states[first:])

    def _appeal(self, place: Place) -> float:
        states, meeting = place.states, 0.0
        if states.has_poses:
            middle = len(states) // 2
            meeting = Relevance(self._setup.game, period=1).update(states[middle : middle + 1]).max(1).mean()
        return states.alive.mean() * np.exp(self._setup.recipe.meeting_bias * meeting)
