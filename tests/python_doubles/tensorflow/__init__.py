"""TensorFlow, which lists no GPU if its CUDA doesn't start, and has TF32 on by default."""

from __future__ import annotations

from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Iterator

import numpy as np

import double

__version__ = "2.22.1"
float32, float64 = np.float32, np.float64
_state = SimpleNamespace(gpu=None, allows_tf32=True)


class Tensor(double.Array):
    @property
    def backing_device(self) -> str:
        return "/job:localhost/replica:0/task:0/device:" + ("CPU:0" if self.gpu is None else f"GPU:{self.gpu}")

    def numpy(self) -> Any:
        return self.values


def _devices(kind: str) -> list[Any]:
    return [SimpleNamespace(name=f"/device:{kind}:{index}") for index in range(double.gpu_count())]


@contextmanager
def device(name: str) -> Iterator[None]:
    _, kind, index = name.split(":")
    _state.gpu = int(index) if kind == "GPU" else None
    yield
    _state.gpu = None


def constant(values: Any, dtype: Any) -> Tensor:
    return Tensor(np.array(values, dtype), _state.gpu)


def matmul(left: Tensor, right: Tensor, transpose_b: bool) -> Any:
    return double.matmul(left, right.values.T if transpose_b else right.values, allows_tf32=_state.allows_tf32)


def function(body: Any, jit_compile: bool, **_: object) -> Any:
    def run(arguments: Any) -> Any:
        if jit_compile and _state.gpu is not None and double.has_fault("no-libdevice"):
            raise RuntimeError("libdevice not found at ./libdevice.10.bc")
        return body(arguments)

    return run


def executing_eagerly() -> bool:
    return True


test = SimpleNamespace(is_built_with_cuda=lambda: not double.has_fault("cpu-build"))
nn = SimpleNamespace(relu=double.relu, log_softmax=double.log_softmax)
config = SimpleNamespace(
    list_physical_devices=_devices,
    get_visible_devices=_devices,
    list_logical_devices=_devices,
    get_logical_device_configuration=lambda _: None,
    experimental=SimpleNamespace(enable_tensor_float_32_execution=lambda on: setattr(_state, "allows_tf32", on)),
)
