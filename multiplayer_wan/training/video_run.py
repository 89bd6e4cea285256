"""A video model's run, on one process or many: what it starts from, its objective, and the models that it writes."""

import logging
import shutil
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from accelerate import Accelerator
from tqdm import tqdm

from multiplayer_wan.checkpoint.adapt import adapt
from multiplayer_wan.checkpoint.folder import LEVEL, Manifest, Scores, fingerprint
from multiplayer_wan.checkpoint.reading import read_model
from multiplayer_wan.checkpoint.writing import write_checkpoint
from multiplayer_wan.errors import InputError
from multiplayer_wan.model.adapters.sprites import SHEETS, cleaned
from multiplayer_wan.training import run_folder
from multiplayer_wan.training.data.encoding import encode
from multiplayer_wan.training.data.loading import step_batches
from multiplayer_wan.training.dry_run import refuse_misfit
from multiplayer_wan.training.loop import Outcome, run
from multiplayer_wan.training.network import Network, choose_trained, starting_transformer
from multiplayer_wan.training.objectives.distillation import Distillation, frozen_teacher
from multiplayer_wan.training.objectives.flow_matching import FlowMatching
from multiplayer_wan.training.objectives.matching import DistributionMatching
from multiplayer_wan.training.objectives.video import VideoObjective
from multiplayer_wan.training.objectives.weather_words import fit_text_embedding
from multiplayer_wan.training.optimizers import gathered
from multiplayer_wan.training.processes import barrier, start_processes
from multiplayer_wan.training.recipe import Recipe
from multiplayer_wan.training.results.dropped import dropped_parts
from multiplayer_wan.training.results.keeping import Keeper, kept_scores
from multiplayer_wan.training.results.own_simulator import add_simulator
from multiplayer_wan.training.setup import Setup

CANDIDATE = ".candidate"

ObjectiveKind = Callable[[Network, Recipe, Accelerator], VideoObjective]

logger = logging.getLogger(__name__)


def train(recipe: Recipe, objective: ObjectiveKind | None = None) -> Outcome:
    """Start the run in `recipe.out`, or continue it. The objective is by default the one that the recipe implies."""
    run_folder.saved_step(recipe)
    setup = Setup.check(recipe)
    accelerator = start_processes(recipe)
    if recipe.batch % accelerator.num_processes:
        raise InputError(
            f"batch: {recipe.batch} clips cannot be shared evenly by {accelerator.num_processes} processes"
        )
    if recipe.stepwise and (clips := recipe.batch // accelerator.num_processes) > recipe.micro_batch:
        raise InputError(f"stepwise: a process must hold all of its clips at once; set micro_batch={clips}")
    refuse_misfit(setup, accelerator.num_processes, accelerator.device)
    basis = setup.basis
    if recipe.start:
        basis = basis.starting_from(recipe, fingerprint(read_model(recipe.start, plain_wan=True).weights))
    barrier(accelerator)
    with run_folder.claimed(recipe, basis) if accelerator.is_main_process else nullcontext():
        if accelerator.is_main_process:
            _announce(setup)
        encode(setup, accelerator)
        try:
            outcome = VideoRun(setup, accelerator, objective).run()
            barrier(accelerator)
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()
        if accelerator.is_main_process and not outcome.interrupted and outcome.step >= recipe.steps:
            outcome.interrupted = add_simulator(setup)
            _conclude(recipe, outcome)
        return outcome


def _announce(setup: Setup) -> None:
    if setup.recipe.legacy:
        logger.warning("%s: was begun by release 0.2.0, and continues with the settings it saved", setup.recipe.out)
    if dropped := dropped_parts(setup):
        logger.warning("%s", dropped)
    if setup.recipe.validation_clips and not setup.held_out:
        logger.warning("No episode is held out, so the scores are on footage that the model is trained on")


def _conclude(recipe: Recipe, outcome: Outcome) -> None:
    if not (kept := kept_scores(recipe.out)):
        return
    if kept.psnr <= kept.mean_image_psnr:
        logger.warning(
            "The result is no better than the mean image: it scores %.1f dB, and that scores %.1f. "
            "Check the footage with `mpwan check`, and train for longer or on more of it",
            *(kept.psnr, kept.mean_image_psnr),
        )
    elif (start := outcome.validation.get(0)) and kept.psnr < start.psnr:
        logger.warning("The result scores %.1f dB, less than the %.1f that it began with", kept.psnr, start.psnr)


class VideoRun:
    def __init__(self, setup: Setup, accelerator: Accelerator, objective: ObjectiveKind | None = None) -> None:
        self.setup, self._accelerator = setup, accelerator
        self.recipe = recipe = setup.recipe
        self.transformer, fresh, self._start = starting_transformer(setup)
        self._lora_settings = choose_trained(self.transformer, recipe, fresh)
        if recipe.weather_word_steps:
            fit_text_embedding(self.transformer.text_embedding, setup)
        network = Network(self.transformer, recipe, accelerator.device, recipe.shard and accelerator.num_processes > 1)
        if setup.teacher and recipe.start and not objective:
            weights = adapt(read_model(recipe.start), setup.teacher, setup.game)[0]
            kind = DistributionMatching if recipe.matching else Distillation
            objective = partial(kind, teacher=frozen_teacher(setup.teacher, weights, network))
        self.objective = (objective or FlowMatching)(network, recipe, accelerator)
        self._keeper = Keeper(setup, network)

    def run(self) -> Outcome:
        recipe, accelerator = self.recipe, self._accelerator
        accelerator.init_trackers("logs" if recipe.tracker == "tensorboard" else "multiplayer-wan")
        is_start_scored = recipe.start and recipe.validation_clips and not run_folder.saved_step(recipe)
        before = self._export(0, False) if is_start_scored else None
        outcome = run(
            self.objective, self._export, partial(step_batches, self.setup, processes=accelerator), accelerator
        )
        outcome.validation = ({0: before} if before else {}) | outcome.validation
        return outcome

    def _export(self, step: int, is_stopping: bool) -> Scores | None:
        """To a hidden folder, where the model is judged. All processes take part, to gather sharded weights."""
        setup, folder, is_main = self.setup, self.recipe.out / CANDIDATE, self._accelerator.is_main_process
        trained, lora_settings = self.objective.optimizers[""].result, self._lora_settings
        if lora_settings:
            tensors = gathered(trained, is_main)
        else:
            tensors = gathered(self.transformer.state_dict() | trained, is_main, self.objective.network.dtype)
        if not is_main:
            return None
        if SHEETS in tensors:
            tensors[SHEETS] = cleaned(tensors[SHEETS])
        config, start = self.recipe.config_at(max(0, step - 1), setup.config), self._start if lora_settings else None
        manifest = Manifest(model=config, game=setup.game, base=setup.base, start=start, trained_on=setup.trained_on)
        shutil.rmtree(folder, ignore_errors=True)  # left behind only by a killed process
        write_checkpoint(folder, manifest, tensors, lora_settings)
        del tensors
        if setup.level:
            setup.level.save(folder / LEVEL)
        if scores := self._keeper.consider(folder, step, is_stopping):
            tqdm.write(f"Rollout at step {step}: {scores}")
            sys.stdout.flush()
            logged = {"psnr", "mean_image_psnr", "others_drawn", "agreement"}
            self._accelerator.log(scores.model_dump(include=logged, exclude_none=True), step)
        return scores
