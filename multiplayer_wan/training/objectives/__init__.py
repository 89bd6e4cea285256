"""What each kind of network is trained to do. The loop knows nothing of that but `Objective`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from multiplayer_wan.errors import MpwanError
from multiplayer_wan.training.optimizers import Optimizers
from multiplayer_wan.training.recipe import Run


class Objective:
    """Brings its networks and takes their optimiser steps. By default it lowers one network's `loss`."""

    def __init__(self, network: nn.Module, recipe: Run) -> None:
        self.network, self.recipe = network, recipe

    @cached_property
    def optimizers(self) -> dict[str, Optimizers]:
        """For each network that learns, by name; the result's is "". A run saves and restores them all."""
        return {"": Optimizers(self.network, self.recipe)}

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def step(self, batch: Any, number: int) -> dict[str, float]:
        """Learns from a batch, and returns the `loss` and any other figures to log."""
        (loss := self.loss(batch)).backward()
        if not self.optimizers[""].clip_gradients().isfinite():
            raise MpwanError(f"step {number + 1}: the gradient is not finite; try a lower learning_rate")
        self.optimizers[""].update(number)
        return {"loss": loss.item()}

    def state(self) -> dict[str, Tensor]:
        return {name + key: tensor for name, one in self._by_prefix() for key, tensor in one.state().items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, one in self._by_prefix():
            one.restore({key[len(name) :]: tensor for key, tensor in state.items() if key[: key.find(":") + 1] == name})

    def _by_prefix(self) -> list[tuple[str, Optimizers]]:
        return [(name and f"{name}:", one) for name, one in self.optimizers.items()]
