"""The processes of a run, and the signals that stop them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from multiplayer_wan.errors import InputError
from multiplayer_wan.training.recipe import Recipe

if TYPE_CHECKING:
    from accelerate import Accelerator


def start_processes(recipe: Recipe) -> "Accelerator":
    """Joins the other processes if `accelerate launch` or `torchrun` started this one."""
    from accelerate import Accelerator

    tracker = None if recipe.tracker == "none" else recipe.tracker
    if tracker and not find_spec(tracker):
        raise InputError(f"tracker: {tracker} is not installed; run `pip install {tracker}` or set tracker=none")
    on_cpu = recipe.device == "cpu" or not torch.cuda.is_available()
    return Accelerator(cpu=on_cpu, mixed_precision="no", log_with=tracker, project_dir=str(recipe.out))


def barrier(accelerator: "Accelerator") -> None:
    """Waits for every process. Accelerate's own barrier fails for CPU processes on a machine that has a GPU."""
    accelerator.reduce(torch.zeros(1, device=accelerator.device)).item()


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into a request. Repeats are harmless, because launchers pass the same signal on."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
