"""Work on frames that goes on while the next ones are made."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

BACKLOG = 2  # calls that may be unfinished; one more has to wait, which bounds the frames held


@contextmanager
def in_background(function: Callable[..., object]) -> Iterator[Callable[..., None]]:
    """`function`, with its calls run in order on a thread. None is still running when the block is left.

    A failed call's error is raised by a later call, or at the end of the block.
    """
    thread = ThreadPoolExecutor(1, "frames")
    calls: deque[Future] = deque()

    def submit(*arguments: object) -> None:
        while calls and (len(calls) >= BACKLOG or calls[0].done()):
            calls.popleft().result()
        calls.append(thread.submit(function, *arguments))

    try:
        yield submit
        for call in calls:
            call.result()
    finally:
        thread.shutdown(cancel_futures=True)
