"""A PyTorch with code for sm_70 to sm_90, in a process that has turned TF32 on."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

import double

__version__ = "2.6.0"
version = SimpleNamespace(cuda=None if double.has_fault("cpu-build") else "12.4")
float32, float64, device = np.float32, np.float64, str


class Tensor(double.Array):
    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


def tensor(values: Any, dtype: Any, device: str) -> Tensor:
    return Tensor(np.array(values, dtype), None if device == "cpu" else int(device[len("cuda:") :]))


def _init() -> None:
    if not double.gpu_count():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")


def _linear(inputs: Tensor, weights: Tensor, bias: Tensor) -> Any:
    if inputs.gpu is not None and double.capability(inputs.gpu) not in (7, 8, 9):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return double.matmul(inputs, weights.values.T, allows_tf32=True) + bias


cuda = SimpleNamespace(init=_init, device_count=double.gpu_count, get_arch_list=lambda: ["sm_70", "sm_80", "sm_90"])
nn = SimpleNamespace(functional=SimpleNamespace(linear=_linear, relu=double.relu, log_softmax=double.log_softmax))
