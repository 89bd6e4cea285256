"""Reference vectors. The largest are stored under xz, which keeps the repository small."""

import lzma
from functools import cache

import safetensors.numpy
import safetensors.torch


@cache
def _contents(path):
    return path.read_bytes() if path.exists() else lzma.decompress(path.with_suffix(".safetensors.xz").read_bytes())


def arrays(path):
    return safetensors.numpy.load(_contents(path))


def tensors(path):
    return safetensors.torch.load(_contents(path))
