"""One world, stepped chunk by chunk in constant memory. P is players, V those watched and n the frames of a chunk."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from multiplayer_wan.checkpoint.checkpoint import Checkpoint
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.footage.video.fit import fit_frames, fit_game
from multiplayer_wan.generation.memory import check_fit
from multiplayer_wan.generation.options import Sampling, repays_compiling
from multiplayer_wan.generation.overlap import Committing, Decoding
from multiplayer_wan.generation.sampler import History, Sampler
from multiplayer_wan.generation.suitability import refuse_unsuited
from multiplayer_wan.model.backends.view_parallel import ViewSplit
from multiplayer_wan.model.conditioning import Conditioner, shown
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.model.device import to_device
from multiplayer_wan.model.sound.mixer import Mixer
from multiplayer_wan.world.game import MAX_PLAYERS
from multiplayer_wan.world.state import Actions, States


@dataclass(frozen=True, eq=False)
class Views:
    frames: np.ndarray  # uint8 RGB [V, n, H, W, 3]
    membership: np.ndarray  # bool [n, slots, P]: who was in which group
    players: tuple[int, ...]  # whose the V views are
    latents: torch.Tensor | None = None  # [V, channels, F, h, w] on the model's device; only this process's share
    sound: np.ndarray | None = None  # int16 stereo [V, samples, 2] of these frames, if the checkpoint has sound


class _Chunk(NamedTuple):
    controls: Controls  # of all players
    views: tuple[int, ...]
    history: History | None  # of this process's share of `views`


class Session:
    """Starts from a scene's frames, if it has any. Its future is whatever `step` is given."""

    def __init__(
        self,
        model: Checkpoint,
        scene: Scene,
        sampling: Sampling,
        expected_frames: int | None = None,
        watched: Sequence[int] | None = None,
    ) -> None:
        config, device = self._config, self._device = model.config, model.transformer.device
        self._model, self._sampling, self._players, self._game = model, sampling, len(scene.frames), scene.game
        if not 1 <= self._players <= MAX_PLAYERS:
            raise InputError(f"the scene has {self._players} players; the limit is 1 to {MAX_PLAYERS}")
        self._conditioner = Conditioner(config, model.game, scene.game, scene.lead_in, colours=scene.colours)
        self._mixer = model.sound and Mixer(model.sound, scene.game, scene.lead_in)
        if not sampling.any_game:
            shape = (scene.frames.shape[2], scene.frames.shape[3]) if scene.frames.size else config.size
            refuse_unsuited(model.game, fit_game(scene.game, shape, config.size))
        self.level = scene.level or model.level_for(scene.game)  # may be replaced between steps
        self._ignores_level = bool(config.geometry and not (model.level or config.scene_memory))  # it learned none
        self._views = self._checked_views(range(self._players) if watched is None else watched)
        self._split = ViewSplit.of(len(self._views)) if sampling.shared else None
        self._method = sampling.method(config)
        self._sampler: Sampler | None = None
        self._committing = Committing(device, background=False)
        codec = model.light_decoder or model.codec  # loaded first, so that the room which it takes is not counted on
        self._set_captions(scene.captions)

        method = self._method if len(self._texts) > 1 else self._method._replace(guidance=1)
        passes, compile = len(self._own(self._views)) * method.passes(config), sampling.compile
        self._compile = repays_compiling(model, passes, expected_frames) if compile is None else compile
        self._committing = Committing(device, sampling.background and not (self._compile or self._split))
        self._last_shown = np.zeros((self._players, *model.size, 3), np.uint8)
        self._given = torch.zeros(self._players, config.channels, 0, *config.latent_size, device=device)
        if count := scene.frames.shape[1]:
            whole = count - (count - 1) % config.time_stride
            given = np.stack([fit_frames(view[:whole], config.size) for view in scene.frames])
            self._last_shown[:], self._given = fit_frames(scene.frames[:, 0], model.size), model.codec.encode(given)
        self._decoding = Decoding(codec.decoder(self._compile), device, self._split)
        # A generator for each player, so that its noise is the same whoever else is drawn, and wherever.
        seeds = np.random.SeedSequence(sampling.seed).generate_state(self._players, np.uint64)
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds.tolist()]
        reach = config.window - 1 + config.older_frames * config.older_stride
        self._past: deque[_Chunk] = deque(maxlen=-(-reach // config.chunk))

    @property
    def frames(self) -> slice:
        """The video frames that the next step makes, and whose states it takes."""
        return self._conditioner.video_frames(self._config.chunk)

    @property
    def action_rows(self) -> slice:
        """The action rows that the next step takes. Rows past its last frame may be left out where a clip ends."""
        return self._conditioner.action_rows(self._config.chunk)

    def step(self, actions: Actions, states: States) -> Views:
        """Generate the next chunk of every watched view."""
        return self.submit(actions, states)()

    def submit(self, actions: Actions, states: States) -> Callable[[], Views]:
        """A step that does not wait for the GPU. Call each result once, in order, to get its views."""
        self._check(actions, states)
        config, device, views, own = self._config, self._device, self._views, self._own(self._views)
        first, shape = self._conditioner.latent_frame, (config.channels, config.chunk, *config.latent_size)

        # 1. Condition: from actions and poses to groups, cameras and whatever else the adapters read.
        level = None if self._ignores_level else self.level
        controls, membership = self._conditioner.advance(actions, states, level, drawn=views)

        # 2. Denoise: from noise and any given frames, reading the earlier chunks in the KV cache.
        sample, latents, finite = None, torch.zeros(0, *shape, device=device), torch.ones(0, device=device).bool()
        if own:
            self._committing.finish()
            sampler = self._sampler = self._sampler or self._refilled_sampler(controls)
            sampler.begin(controls.of_views(views))
            draws = (1 + (config.history_noise > 0), 1, *shape)
            noise = torch.stack([torch.randn(draws, generator=self._generators[p], device=device) for p in own], 2)
            given = torch.stack([self._given[player, :, first : first + config.chunk] for player in own])
            is_drawn = to_device(controls.present.mT[:, own] | config.draws_dead, device)
            sample = sampler.sample(noise[0], given[None], is_drawn, noise[-1])
            latents, finite = sample.latents[0], sample.finite

        # 3. Decode: from latents to pictures.
        pictures, is_shown, level = self._decoding.start(latents, finite, own), shown(config, states), self.level

        # 4. Cache: a commit pass gives later chunks this one's keys and values.
        if sample and not sample.is_cached:
            self._committing.start(partial(sampler.commit, sample.history))
        self._past.append(_Chunk(controls, views, sample.history if sample else None))

        actions, states = deepcopy((actions, states))  # the caller may refill its arrays for the next step

        def finish() -> Views:
            """Enlarging and sound are no input of the next chunk, so another thread may do them meanwhile."""
            sound, frames = self._mixer.advance(actions, states, views) if self._mixer else None, pictures()
            if upsampler := self._model.upsampler:
                placed = upsampler.place(self._game, states, self._conditioner.colours, level, views)
                with torch.cuda.stream(self._decoding.stream):  # or it would wait for the next step's passes
                    frames = upsampler.enlarge(frames, placed)
            return Views(self._dim_hidden(frames, views, is_shown), membership, views, latents, sound)

        return finish

    def watch(self, players: Sequence[int]) -> None:
        """Draw only these players' views from now on. The others are still seen in them, and still grouped."""
        if (views := self._checked_views(players)) != self._views:
            if self._split:
                raise InputError("the views of a world that processes share cannot change")
            self._drop_cache(views, guided=len(self._texts) > 1)
            self._views = views

    def prompt(self, caption: str) -> None:
        """Give every view a new caption from now on."""
        if not self._config.text_dim:
            raise InputError("this checkpoint takes no text")
        self._set_captions([caption] * self._players)

    def check_actions(self, actions: Actions, fewest: int) -> None:
        rows, game = self.action_rows, self._game
        shapes = [(self._players, len(actions), len(names)) for names in (game.buttons, game.axes)]
        if [actions.buttons.shape, actions.axes.shape] != shapes:
            raise InputError(f"actions must have the shapes {shapes[0]} for buttons and {shapes[1]} for axes")
        if not fewest <= len(actions) <= rows.stop - rows.start:
            raise InputError(f"this step takes the action rows {rows.start}:{rows.stop}, not {len(actions)} of them")
        _refuse_non_finite(actions)

    def _check(self, actions: Actions, states: States) -> None:
        frames, rows = self.frames, self.action_rows
        if states.yaw.shape != (self._players, frames.stop - frames.start):
            raise InputError(f"this step takes the states of {self._players} players at {frames.start}:{frames.stop}")
        _refuse_non_finite(states)
        self.check_actions(actions, rows.stop - rows.start - self._config.action_lookahead)

    def _checked_views(self, players: Sequence[int]) -> tuple[int, ...]:
        if len(set(players) & set(range(self._players))) < len(players):
            raise InputError(f"watch players from 0 to {self._players - 1}, each once, not {list(players)}")
        return tuple(map(int, players))

    def _own(self, views: tuple[int, ...]) -> list[int]:
        return [views[place] for place in self._split.own] if self._split else list(views)

    def _set_captions(self, captions: Sequence[str]) -> None:
        """One for each player. With none but empty ones there is no guidance."""
        guided = self._sampling.guides(self._config) and any(captions)
        prompts = [*captions, *[self._sampling.negative(self._config)] * len(captions) * guided]
        self._drop_cache(self._views, guided, encodes_text=bool(self._model.new_captions(prompts)))
        self._texts = self._model.encode_text(prompts).split(len(captions)) if self._config.text_dim else ()

    def _drop_cache(self, views: tuple[int, ...], guided: bool, encodes_text: bool = False) -> None:
        """And refuses what would not fit in its place."""
        self._committing.finish(is_needed=False)
        self._sampler = None
        check_fit(self._model, len(self._own(views)), guided, encodes_text)

    def _refilled_sampler(self, upcoming: Controls) -> Sampler:
        """With the last window's latents in its cache. A view that was not watched has an absent player's past."""
        config, own = self._config, self._own(self._views)
        texts, options = [text[None, own] for text in self._texts], (self._method, self._compile, self._split)
        sampler = Sampler.cached(self._model.transformer, upcoming.of_views(self._views), texts, *options)
        blank = torch.zeros(config.channels, config.chunk, *config.latent_size, device=self._device)
        for controls, views, history in self._past:
            known = dict(zip(self._own(views), history.latents[0], strict=True)) if history else {}
            latents, then = torch.stack([known.get(player, blank) for player in own]), controls.of_views(self._views)
            sampler.begin(replace(then, present=then.present & np.isin(self._views, views)))
            sampler.commit(History(latents[None], history.timesteps if history else 1000 * config.history_noise))
        return sampler

    def _dim_hidden(self, frames: np.ndarray, players: tuple[int, ...], is_shown: np.ndarray) -> np.ndarray:
        """A player who is out of the world keeps its last picture, darkened."""
        for view, player in zip(frames, players, strict=True):
            last = self._last_shown[player]
            for frame, visible in zip(view, is_shown[player], strict=True):
                if visible:
                    last = frame
                else:
                    np.right_shift(last, 1, out=frame)
            self._last_shown[player] = last
        return frames


def _refuse_non_finite(timeline: Actions | States) -> None:
    for name, values in vars(timeline).items():
        if values is not None and not np.isfinite(getattr(values, "table", values)).all():
            raise InputError(f"{name} holds NaN or infinity")
