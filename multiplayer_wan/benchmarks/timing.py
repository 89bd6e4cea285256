"""Clocks and yardsticks that the model's benchmarks share."""

import statistics
import time
from collections.abc import Callable

import torch

from multiplayer_wan.checkpoint.weights import Module
from multiplayer_wan.model.config import ModelConfig
from multiplayer_wan.model.transformer import Transformer


def seconds(work: Callable[[], object], device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def beside_matmul(
    work: Callable[[], object], config: ModelConfig, device: torch.device, repeats: int
) -> tuple[float, float]:
    """The median seconds of `work` and the median FLOP/s of a plain bfloat16 product, timed in turns."""
    rows = 8192 if device.type == "cuda" else 2640
    x, weight = (torch.randn(count, config.dim, device=device).bfloat16() for count in (rows, config.ffn_dim))
    out, products = x.new_empty(rows, config.ffn_dim), 50 if device.type == "cuda" else 1

    def product() -> None:
        for _ in range(products):
            torch.mm(x, weight.T, out=out)

    product()
    times = [(seconds(work, device), seconds(product, device)) for _ in range(repeats)]
    work_time, product_time = map(statistics.median, zip(*times, strict=True))
    return work_time, products * 2 * rows * config.dim * config.ffn_dim / product_time


def random_transformer(config: ModelConfig, device: torch.device) -> Transformer:
    """bfloat16, with no zero weights: products of zeros run faster than real ones."""
    with torch.device("meta"):
        transformer = Transformer(config).bfloat16()
    return randomized(transformer, device)


def randomized(module: Module, device: torch.device) -> Module:
    module.to_empty(device=device).requires_grad_(False)
    for name, weight in module.named_parameters():
        if weight.squeeze().ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        else:
            weight.normal_(mean=0.0 if name.endswith("bias") else 1.0, std=0.02)
    return module.eval()


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"


def peak_gib(device: torch.device) -> float | None:
    """The most that this process's tensors have held of a GPU at once."""
    return torch.cuda.max_memory_allocated(device) / 2**30 if device.type == "cuda" else None
