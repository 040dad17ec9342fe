"""numba, with its CUDA target."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Iterator

import double

__version__ = "0.68.1"
config = SimpleNamespace(ENABLE_CUDASIM=os.environ.get("NUMBA_ENABLE_CUDASIM") == "1")
float32 = ["float32"]
_state = SimpleNamespace(gpu=0)


class DeviceArray(double.Array):
    def copy_to_host(self) -> Any:
        return self.values


@contextmanager
def _device(gpu: int) -> Iterator[None]:
    _state.gpu = gpu
    yield


def _jit(kernel: Any) -> Any:
    def launch(array: DeviceArray) -> None:
        kernel(array.values)
        array.values = array.computed(array.values).values

    return {(1, 1): launch}


cuda: Any = SimpleNamespace(
    gpus=[_device(gpu) for gpu in range(double.gpu_count())],
    compile_ptx=lambda *_, **__: ("", None),
    to_device=lambda values: DeviceArray(values, _state.gpu),
    jit=_jit,
    NVVM=lambda: SimpleNamespace(get_version=lambda: (2, 0)),
)
sys.modules["numba.cuda"] = sys.modules["numba.cuda.cudadrv.nvvm"] = cuda
