"""A linear layer whose activation is applied as the product is written, where nothing is learning."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from multiplayer_wan.model.device import fastest_dtype

_has_bfloat16 = cache(
    lambda: fastest_dtype(torch.device("cpu")) == torch.bfloat16 and torch.backends.mkldnn.is_available()
)


@torch.library.custom_op("mpwan::linear_gelu", mutates_args=())
def _linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """cuBLAS has Wan's tanh GELU. As an operator, the compiler cannot split the two."""
    return torch._addmm_activation(bias, x, weight.T, use_gelu=True)


_linear_gelu.register_fake(lambda x, weight, _: x.new_empty(len(x), len(weight)))


def activated(layer: Any, activation: nn.Module, x: Tensor) -> Tensor:
    if torch.is_grad_enabled() or type(layer) is not nn.Linear or layer.weight.dtype != x.dtype:
        return activation(layer(x))
    is_gelu = isinstance(activation, nn.GELU) and activation.approximate == "tanh"
    if x.is_cuda and is_gelu:
        return _linear_gelu(x.flatten(0, -2), layer.weight, layer.bias).unflatten(0, x.shape[:-1])
    # On their own, these two take a CPU longer than a small model's products do.
    name = "gelu" if is_gelu else "swish" if isinstance(activation, nn.SiLU) else None
    if name and x.is_cpu and not torch.compiler.is_compiling() and x.dtype == torch.bfloat16 and _has_bfloat16():
        return torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, name, [], "tanh" * is_gelu)
    return activation(layer(x))
