"""ONNX Runtime."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from pathlib import Path
from typing import Any

from .._errors import StageError, WrongResultError, ask_doctor
from .base import KernelFramework, file_of, mapped_files

_PROVIDER = "CUDAExecutionProvider"
_LIBRARY = "libonnxruntime_providers_cuda.so"


class OnnxRuntime(KernelFramework):
    name = "onnxruntime"

    @classmethod
    def is_meant_for_gpus(cls) -> bool:
        file = file_of(cls.name)
        return file is not None and (file.parent / "capi" / _LIBRARY).exists()

    def load_cuda(self) -> str:
        if _PROVIDER not in self.module.get_available_providers():
            raise self.cpu_only("Uninstall it, and install what `cudapin pick onnxruntime` names.")
        if self._provider_loads():
            return "with its CUDA provider"
        if hasattr(self.module, "preload_dlls"):
            self.module.preload_dlls()
            if self._provider_loads():
                return "with its CUDA provider, but only after onnxruntime.preload_dlls(), which a program must call"
        missing = self._missing_library()
        if missing == "libcuda.so.1":
            return "whose CUDA provider loads only with a driver"
        cause = f" for want of {missing}" if missing else ""
        raise StageError(
            f"onnxruntime can't load its CUDA provider{cause}, so it would fall back to the CPU. {ask_doctor()}"
        )

    def _missing_library(self) -> str | None:
        """Return the first library that the provider links and the loader doesn't find. A session only logs that."""
        try:
            ctypes.CDLL(str(Path(self.module.__file__).parent / "capi" / _LIBRARY))
        except OSError as error:
            name, found, _ = str(error).partition(": cannot open shared object file")
            return name if found else None
        return None

    def _provider_loads(self) -> bool:
        # Only a session loads the provider. With no GPU, the session then fails.
        with contextlib.suppress(Exception):
            self._session(0)
        return any(file.endswith(_LIBRARY) for file in mapped_files())

    def _session(self, gpu: int) -> Any:
        # This sample multiplies its input by the numbers 1 to 6.
        sample = importlib.import_module("onnxruntime.datasets").get_example("mul_1.onnx")
        # Even with the provider loaded, a session may give some of its nodes to the CPU.
        options = self.module.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [(_PROVIDER, {"device_id": gpu})]
        return self.module.InferenceSession(sample, options, providers=providers, enable_fallback=0)

    def start(self, visible: int) -> range:
        # It has no list of GPUs.
        return range(visible)

    def square(self, values: list[float], gpu: int) -> list[float]:
        session = self._session(gpu)
        if _PROVIDER not in session.get_providers():
            raise WrongResultError("onnxruntime fell back to the CPU.")
        session.disable_fallback()
        (found,) = session.run(None, {"X": importlib.import_module("numpy").array(values, "float32").reshape(3, 2)})
        return list(found.flatten().tolist())
