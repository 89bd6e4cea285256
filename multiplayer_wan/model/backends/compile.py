"""How blocks are compiled. It needs PyTorch's private names, so they are imported only when something compiles."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

MAX_GRAPHS = 256  # each player count, size and precision that a process runs has its own
LONGEST_HELD_ROW = 4096


@cache
def compiled(function: Callable, fullgraph: bool = True) -> Callable:
    """For a method such as `Block.forward`: one graph serves every layer, so compiling costs one block's time."""
    from torch._inductor.choices import InductorChoices
    from torch._inductor.runtime.hints import ReductionHint
    from torch._inductor.virtualized import V

    class WholeRows(InductorChoices):
        """On a GPU, a norm holds its row in registers instead of reading it twice. PyTorch does so up to 1,024."""

        @staticmethod
        def should_use_persistent_reduction(features: Any, cooperative_reduction: bool) -> bool:
            is_short = V.graph.sizevars.statically_known_leq(features.reduction_numel, LONGEST_HELD_ROW)
            is_row = features.get_reduction_hint() == ReductionHint.INNER
            return (is_row and is_short) or InductorChoices.should_use_persistent_reduction(
                features, cooperative_reduction
            )

    graph = torch.compile(function, fullgraph=fullgraph, dynamic=False, options={"comprehensive_padding": False})

    def run(*arguments: object) -> Any:
        choices = InductorChoices() if torch.is_grad_enabled() else WholeRows()  # which slows training
        with torch._dynamo.config.patch(recompile_limit=MAX_GRAPHS), V.set_choices_handler(choices):
            return graph(*arguments)

    return run
