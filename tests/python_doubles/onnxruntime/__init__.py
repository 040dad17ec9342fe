"""ONNX Runtime, which drops a provider that doesn't work. The test puts a library in `capi` as its CUDA provider."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import double

__version__ = "1.32.0"
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_datasets: Any = SimpleNamespace(get_example=str)
sys.modules["onnxruntime.datasets"] = _datasets


def get_available_providers() -> list[str]:
    return [_CPU] if double.has_fault("cpu-build") else [_CUDA, _CPU]


class SessionOptions:
    def add_session_config_entry(self, name: str, value: str) -> None:
        assert (name, value) == ("session.disable_cpu_ep_fallback", "1")


class InferenceSession:
    def __init__(self, *_: object, providers: Any, **__: object) -> None:
        ctypes.CDLL(str(Path(__file__).parent / "capi/libonnxruntime_providers_cuda.so"))
        works = double.gpu_count() and not double.has_fault("falls-back")
        self._gpu = providers[0][1]["device_id"] if works else None

    def get_providers(self) -> list[str]:
        return [_CPU] if self._gpu is None else [_CUDA, _CPU]

    def disable_fallback(self) -> None:
        pass

    def run(self, _: None, inputs: dict[str, Any]) -> list[Any]:
        return [double.Array(None, self._gpu).computed(inputs["X"] * np.arange(1, 7).reshape(3, 2)).values]
