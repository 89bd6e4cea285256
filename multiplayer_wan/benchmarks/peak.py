"""How much memory a piece of work adds to a device, found without the device."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Accountant(TorchDispatchMode):
    """PyTorch's own MemTracker refuses a module that runs twice, and counts a view of an old tensor as new."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for identity, storage in _storages(result).items():
            if identity not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def _storages(values: object) -> dict:
    tensors = (value for value in tree_leaves(values) if isinstance(value, Tensor) and value.device.type != "cpu")
    return {id(storage): storage for storage in map(Tensor.untyped_storage, tensors)}


def peak_bytes(work: Callable[[], object]) -> int:
    """The most bytes that the tensors made by `work` hold at one time, apart from those on the host.

    Meta tensors count, and so do fake ones. A kernel's own workspace and the allocator's rounding do not.
    """
    with _Accountant() as accountant:
        work()
    return accountant.peak
