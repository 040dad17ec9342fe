"""CuPy. Its compiler runs with no GPU, so the real one is tested, and this has none."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Iterator

import numpy as np

import double

__version__ = "14.3.0"
_state = SimpleNamespace(gpu=0)


@contextmanager
def _device(gpu: int) -> Iterator[None]:
    _state.gpu = gpu
    yield


def array(values: Any, dtype: str) -> double.Array:
    return double.Array(np.array(values, dtype), _state.gpu)


cuda = SimpleNamespace(Device=_device, runtime=SimpleNamespace(is_hip=False, getDeviceCount=double.gpu_count))
_part: Any = SimpleNamespace(getVersion=lambda: (12, 4), getSupportedArchs=lambda: [50, 90])
for _name in (
    "cupy_backends.cuda.libs.cublas",
    "cupy_backends.cuda.libs.nvrtc",
    "cupy._core.core",
    "cupy.cuda.compiler",
):
    sys.modules[_name] = _part
