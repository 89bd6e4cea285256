"""From what players do in a game to the model's controls, for a whole clip or chunk by chunk."""

import numpy as np

from multiplayer_wan.errors import InputError
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.controls import Controls
from multiplayer_wan.world.cameras import camera_features, camera_to_world
from multiplayer_wan.world.codes import assign_codes
from multiplayer_wan.world.game import Game
from multiplayer_wan.world.groups import GroupTracker
from multiplayer_wan.world.state import Actions, States


class Conditioner:
    def __init__(
        self, config: ModelConfig, trained_on: Game, game: Game, lead_in: States, codes: np.ndarray | None = None
    ) -> None:
        """`game` describes the input; its buttons and axes are matched by name to those the model was `trained_on`."""
        if config.camera != "none" and not lead_in.has_poses:
            raise InputError("the model is steered by cameras, but the logs have no x, y, z, yaw and pitch")
        self._config, self._game, self._codes = config, game, codes
        self._buttons = _matching(game.buttons, trained_on.buttons, "button")
        self._axes = _matching(game.axes, trained_on.axes, "axis") * np.float32(1 / config.axis_unit)
        self._groups = GroupTracker(game, config.group_period * config.time_stride, lead_in)
        self._origin: np.ndarray | None = None
        self._recent: Actions | None = None
        self._rows_seen = 0
        self.latent_frame = 0

    def video_frames(self, latent_frames: int) -> slice:
        """The video frames that the next so many latent frames show."""
        return slice(*map(self._config.video_frames, (self.latent_frame, self.latent_frame + latent_frames)))

    def action_rows(self, latent_frames: int) -> slice:
        """The action rows that they read and that have not been given yet."""
        return slice(self._rows_seen, self.video_frames(latent_frames).stop - 1 + self._config.action_lookahead)

    def advance(self, actions: Actions, states: States) -> tuple[Controls, np.ndarray]:
        """The controls of the latent frames that `states` spans, and the groups at each video frame [n, slots, P]."""
        config = self._config
        first_pose = config.time_stride - 1 if self.latent_frame else 0
        posed = slice(first_pose, None, config.time_stride)  # each latent frame takes its last video frame's pose
        poses, membership = states[posed], self._groups.advance(states)
        cameras = camera_to_world(poses, self._game.metres_per_unit)
        if self._origin is None and config.camera == "first_view":
            self._origin = cameras[0, 0]
        self._codes = assign_codes(membership[posed], config.code_pool, self._codes)
        known = actions if self._recent is None else self._recent.followed_by(actions)
        self._rows_seen += len(actions)
        controls = Controls.of_clip(
            config,
            buttons=known.buttons @ self._buttons,
            axes=known.axes @ self._axes,
            camera=camera_features(cameras, self._origin),
            membership=membership[posed],
            codes=self._codes,
            present=shown(config, poses).T,
            first_frame=self.latent_frame,
            first_row=self._rows_seen - len(known),
        )
        self._recent = known[-config.action_rows :]
        self.latent_frame += len(poses)
        return controls, membership


def shown(config: ModelConfig, states: States) -> np.ndarray:
    """bool [P, n]: the views that are part of the world."""
    return states.present if config.draws_dead else states.alive


def _matching(given: tuple[str, ...], known: tuple[str, ...], kind: str) -> np.ndarray:
    """float32 [given, known]: moves each column to the model's column of the same name."""
    if unknown := [name for name in given if name not in known]:
        raise InputError(
            f"the model has no {kind} '{unknown[0]}', only {', '.join(known) or 'none'}; fine-tune it first"
        )
    return np.array([name == other for name in given for other in known], np.float32).reshape(len(given), len(known))
