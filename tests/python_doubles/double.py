"""Shared by the doubles of the frameworks. They compute with numpy, on the GPUs of the driver's double.

DOUBLE_FRAMEWORK is a list of faults, separated by commas:

    cpu-build   the build has no CUDA
    no-start    its CUDA doesn't start, though the driver does
    falls-back  it computes on the CPU when it's asked for a GPU
    wrong, nan  a GPU's results are slightly off, or aren't numbers
    chatty      it prints to stdout
    hang        it never finishes importing
"""

from __future__ import annotations

import ctypes
import os
import signal
from dataclasses import dataclass
from typing import Any

import numpy as np


def has_fault(name: str) -> bool:
    return name in os.environ.get("DOUBLE_FRAMEWORK", "").split(",")


def gpu_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    if has_fault("no-start") or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    return count.value


def capability(gpu: int) -> int:
    major = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(major), 75, gpu)
    return major.value


@dataclass
class Array:
    """`gpu` is None on the CPU."""

    values: Any
    gpu: int | None

    def computed(self, values: Any) -> Any:
        if self.gpu is None or has_fault("falls-back"):
            return type(self)(values, None)
        code = ctypes.CDLL("libcuda.so.1").double_launch(self.gpu)
        if code:
            raise RuntimeError(f"CUDA error {code}")
        return type(self)(values * (np.nan if has_fault("nan") else 1.001 if has_fault("wrong") else 1), self.gpu)

    def __add__(self, other: Array) -> Any:
        return self.computed(self.values + other.values)

    def __mul__(self, other: Array) -> Any:
        return self.computed(self.values * other.values)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(self.values[index], self.gpu)

    def tolist(self) -> Any:
        return self.values.tolist()


def matmul(left: Array, right: Any, *, allows_tf32: bool) -> Any:
    """TF32 keeps 10 bits of a float's fraction, as a half does."""
    uses_tf32 = allows_tf32 and left.gpu is not None and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    if uses_tf32 and right.dtype == np.float32:
        right = right.astype(np.float16)
    return left.computed(left.values @ right)


def relu(array: Array) -> Any:
    return array.computed(np.maximum(array.values, 0))


def log_softmax(array: Array, dim: int = -1) -> Any:
    return array.computed(array.values - np.log(np.exp(array.values).sum(axis=dim, keepdims=True)))


if has_fault("chatty"):
    print("a line with no end", end="", flush=True)
if has_fault("hang"):
    signal.pause()
