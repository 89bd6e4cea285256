"""8-bit weights and caches, through torchao."""

from typing import Any, Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Quantization = Literal["full", "8-bit-weights", "8-bit"]  # the last has an 8-bit cache too
QUANTIZATIONS: tuple[Quantization, ...] = get_args(Quantization)
SIDE = 16  # a GPU's 8-bit products need sides that are multiples of this


class Packed(NamedTuple):
    """Keys or values [..., d] in 8 bits, with a scale for each head of each token."""

    values: Tensor  # int8 [..., d]
    scale: Tensor  # [..., 1]

    @classmethod
    def of(cls, x: Tensor) -> "Packed":
        from torchao.quantization import Int8Tensor, PerRow

        rows = Int8Tensor.from_hp(x.flatten(0, -2), PerRow())
        return cls(rows.qdata.view(x.shape), rows.scale.to(x.dtype).view(*x.shape[:-1], 1))


def unpacked(x: Tensor | Packed) -> Tensor:
    return x if isinstance(x, Tensor) else x.values * x.scale


def is_quantized(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) and layer.in_features >= SIDE


class _Padded(nn.Module):
    """A linear layer with its sides rounded up. The added rows are copies, since a row of zeros has no scale."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.outputs, self.padding = layer.out_features, (0, -layer.in_features % SIDE)
        rows = torch.arange(self.outputs + -self.outputs % SIDE, device=layer.weight.device) % self.outputs
        self.wider = nn.Linear(layer.in_features + self.padding[1], len(rows), device="meta").requires_grad_(False)
        self.wider.load_state_dict(
            {"weight": F.pad(layer.weight[rows], self.padding), "bias": layer.bias[rows]}, assign=True
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.wider(F.pad(x, self.padding))[..., : self.outputs]


class _QuickGelu(nn.Module):
    """Wan's tanh GELU, written as a sigmoid. An 8-bit product cannot apply it, and tanh alone would hold a GPU up."""

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(x * (1.5957691216 + 0.0713548163 * x * x))


def quantize_weights(blocks: nn.ModuleList) -> None:
    """Float8 products where the card has them, from Ada on. Elsewhere the weights are only stored in 8 bits."""
    from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, Int8WeightOnlyConfig, PerRow, quantize_

    block: Any
    for block in blocks:
        like = block.modulation
        has_float8 = like.is_cuda and torch.cuda.get_device_capability(like.device) >= (8, 9)
        if has_float8 and like.dtype == torch.bfloat16:
            # A blank token's row is all zeros, and must not become 0 / 0.
            settings = Float8DynamicActivationFloat8WeightConfig(
                granularity=PerRow(), activation_value_lb=1e-12, set_inductor_config=False
            )
        else:
            settings = Int8WeightOnlyConfig(version=2, set_inductor_config=False)
        for name, layer in list(block.named_modules()):
            if is_quantized(layer) and (layer.in_features % SIDE or layer.out_features % SIDE):
                block.set_submodule(name, _Padded(layer))
        quantize_(block, settings, lambda layer, _: is_quantized(layer) and bool(layer.weight.any(1).all()))
        block.ffn[1] = _QuickGelu()
