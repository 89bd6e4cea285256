"""A world that runs on actions alone: the simulator moves the players, and a session draws them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from multiplayer_wan.checkpoint.checkpoint import Checkpoint
from multiplayer_wan.errors import InputError
from multiplayer_wan.footage.scene import Scene
from multiplayer_wan.generation.options import Sampling
from multiplayer_wan.generation.session import Session, Views
from multiplayer_wan.model.conditioning import matched
from multiplayer_wan.world.simulator import Simulator
from multiplayer_wan.world.state import Actions
from multiplayer_wan.world.world_state import WorldState


def _simulator_of(model: Checkpoint) -> Simulator:
    if model.simulator is None:
        raise InputError("predicting poses needs a simulator, and this checkpoint has none; name one that has")
    return model.simulator


def with_predicted_poses(model: Checkpoint, scene: Scene, seed: int) -> Scene:
    """The scene with every state after its given frames predicted from its actions."""
    simulator, level = _simulator_of(model), scene.level or model.level
    actions = matched(scene.actions, scene.game, simulator.game)
    if scene.states.has_poses:
        known = scene.states[: max(1, scene.frames.shape[1])]
        before = Actions.idle(simulator.game, known.players, len(scene.lead_in)).followed_by(actions[: len(known) - 1])
        state = WorldState.from_states(scene.lead_in.followed_by(known), actions=before, seed=seed)
    else:  # the players spawn afresh, so the given pictures no longer show where they are
        state = simulator.new_world(len(scene.frames), seed, level)
        known = state.as_states()
        scene = replace(scene, frames=scene.frames[:, :0], lead_in=known[:0])
    rows = actions[len(known) - 1 : len(actions) - 1]
    return replace(scene, states=known.followed_by(simulator.rollout(state, rows, level)[0]) if len(rows) else known)


class World:
    """`state` and `level` may be read, replaced or edited between steps. A view appears when its player is present."""

    def __init__(
        self,
        model: Checkpoint,
        state: WorldState | int,
        colours: tuple[str, ...] | None,
        sampling: Sampling,
        watched: Sequence[int] | None = None,
    ) -> None:
        self._simulator, self._game = _simulator_of(model), model.game
        if isinstance(state, int):
            state = self._simulator.new_world(state, sampling.seed, model.level)
        self.state, self.level = state, model.level
        scene = Scene.blank(model.game, state.as_states(), model.game.caption, colours)
        self._session, self._waiting = Session(model, scene, sampling, watched=watched), scene.actions
        self.states = scene.states[:0]  # of the last step's frames
        self.watch, self.prompt = self._session.watch, self._session.prompt

    @property
    def rows_needed(self) -> int:
        """Action rows that the next step takes: one for `arena-small`, after a first step that takes none."""
        return self._session.action_rows.stop - self._session.action_rows.start

    def step(self, actions: Actions | None = None) -> Views:
        """Advance by a chunk. Without `actions`, everybody stands still."""
        return self.submit(actions)()

    def submit(self, actions: Actions | None = None) -> Callable[[], Views]:
        """A step that does not wait for the GPU. Call each result once, in order, to get its views."""
        if actions is None:
            actions = Actions.idle(self._game, self.state.players, self.rows_needed)
        session, frames = self._session, self._session.frames
        states = self.state.as_states()[: int(frames.start == 0)]
        session.check_actions(actions, self.rows_needed)
        waiting, moves = self._waiting.followed_by(actions), frames.stop - frames.start - len(states)
        state = self.state
        if moves:
            later, state = self._simulator.rollout(
                state, matched(waiting[:moves], self._game, self._simulator.game, strict=False), self.level
            )
            states = states.followed_by(later)
        session.level = self.level
        views = session.submit(actions, states)
        self.state, self.states, self._waiting = state, states, waiting[moves:]
        return views
