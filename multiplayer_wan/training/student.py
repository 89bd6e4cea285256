"""What a distilled model's configuration shares with its teacher's, and where it may differ."""

from multiplayer_wan.checkpoint.adapt import NO_GAME
from multiplayer_wan.errors import InputError
from multiplayer_wan.generation.suitability import why_unsuited
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.run_folder import saved_step
from multiplayer_wan.world.game import Game

SAMPLING = {"steps", "guidance", "commit", "caches_noise", "history_noise"}
STUDENTS_OWN = SAMPLING | {"chunk", "window", "older_frames", "older_stride", "action_layers"}
CHANGED_FOR_BOTH = {"height", "width", "shift", "sigma_min"}


def student_game(recipe: Recipe, teachers: Game, game: Game) -> Game:
    """It keeps the controls that the footage lacks."""
    if teachers == NO_GAME:
        raise InputError(f"{recipe.start}: plain Wan has no adapters; fine-tune it first, then distill the result")
    if unknown := {*game.buttons, *game.axes} - {*teachers.buttons, *teachers.axes}:
        raise InputError(f"{recipe.data}: has '{min(unknown)}', which {recipe.start} has not learned; fine-tune first")
    if (fault := why_unsuited(teachers, game)) and not (recipe.any_game or saved_step(recipe)):
        raise InputError(f"{recipe.data}: {fault}. Fine-tune the teacher on it first, or set any_game=true")
    return game.replace(buttons=teachers.buttons, axes=teachers.axes)


def student_config(asked: ModelConfig) -> ModelConfig:
    """As the sampler will run it. Only a commit pass mixes noise into history."""
    commit = asked.commits(asked.steps)
    return asked.replace(guidance=1, commit=commit, history_noise=asked.history_noise * commit)


def teacher_config(recipe: Recipe, start: ModelConfig, student: ModelConfig) -> ModelConfig:
    assert recipe.distill
    for key, theirs in start:
        if key not in STUDENTS_OWN | CHANGED_FOR_BOTH and (ours := getattr(student, key)) != theirs:
            cause = f"model.{key}" if key in recipe.model else f"{recipe.data}: lacks poses or a level"
            raise InputError(f"{cause}: the student's {key} would be {ours}, but must be its teacher's, {theirs}")
    if start.chunk % student.chunk:
        raise InputError(f"model.chunk: must divide the teacher's, {start.chunk}")
    if recipe.matching and any(stage.frames % start.chunk for stage in recipe.curriculum):
        raise InputError(f"curriculum: frames must be a multiple of the teacher's chunk, {start.chunk}")
    steps = recipe.distill.teacher_steps or start.steps
    if steps < student.steps:
        raise InputError(f"distill.teacher_steps: is {steps}, fewer than the student's model.steps, {student.steps}")
    return start.replace(
        **{key: getattr(student, key) for key in CHANGED_FOR_BOTH},
        steps=-(-steps // student.steps) * student.steps,
        guidance=start.guidance if recipe.distill.guidance is None else recipe.distill.guidance,
    )
