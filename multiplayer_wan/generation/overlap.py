"""Work on a chunk that need not hold up the next: its decoding, and its commit. V is the views that are drawn."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from multiplayer_wan.codecs import Decoder
from multiplayer_wan.errors import MpwanError
from multiplayer_wan.model.backends.view_parallel import ViewSplit

Result = TypeVar("Result")


class Decoding:
    """On a GPU it has a stream of its own, so the next passes need not wait for it."""

    def __init__(self, decode: Decoder, device: torch.device, split: ViewSplit | None) -> None:
        self._decode, self._device, self._split, self._chunks = decode, device, split, 0
        self.stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None

    def start(self, latents: Tensor, finite: Tensor, players: Sequence[int]) -> Callable[[], np.ndarray]:
        """The result waits for the pictures, uint8 [V, n, H, W, 3]."""
        stream, chunk, self._chunks = self.stream, self._chunks, self._chunks + 1
        if stream:
            stream.wait_stream(torch.cuda.current_stream(self._device))
            latents.record_stream(stream)
            finite.record_stream(stream)
        with torch.cuda.stream(stream):
            results = [self._decode(latents, players), finite.expand(len(latents), -1)]
            if self._split:
                results = [self._split.gathered(result.contiguous()) for result in results]
            frames, finite = (result.to("cpu", non_blocking=True) for result in results)
        arrival = stream.record_event() if stream else None

        def wait() -> np.ndarray:
            if arrival:
                arrival.synchronize()
            if not all(flags := finite.all(0).tolist()):
                raise MpwanError(
                    f"the latents stopped being finite at denoising step {flags.index(False) + 1} of {len(flags)} "
                    f"in chunk {chunk}: the weights or the inputs are out of range"
                )
            return frames.numpy()

        return wait


class Committing:
    """A GPU commits while the host waits for actions, as does a `background` thread.

    Otherwise a commit waits for the next chunk: the picture is out sooner, and the last chunk is spared it.
    """

    def __init__(self, device: torch.device, background: bool) -> None:
        self._at_once, self._thread = device.type == "cuda", ThreadPoolExecutor(1) if background else None
        self._pending: Future[None] | Callable[[], None] | None = None

    def start(self, commit: Callable[[], None]) -> None:
        if self._at_once:
            commit()
        else:
            self._pending = self._thread.submit(commit) if self._thread else commit

    def finish(self, is_needed: bool = True) -> None:
        pending, self._pending = self._pending, None
        if isinstance(pending, Future):
            pending.result()
        elif pending and is_needed:
            pending()


def in_turn(submitted: Iterable[Callable[[], Result]], device: torch.device) -> Iterator[Result]:
    """A GPU is kept a step ahead, so that it never waits for the host or for whoever takes the results."""
    waiting: deque[Callable[[], Result]] = deque()
    for result in submitted:
        waiting.append(result)
        if len(waiting) > (device.type == "cuda"):
            yield waiting.popleft()()
    yield from (result() for result in waiting)
