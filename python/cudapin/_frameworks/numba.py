"""numba, with numba-cuda or its older built-in CUDA target."""

from __future__ import annotations

import importlib
import warnings
from typing import Any

from .._errors import StageError
from .base import KernelFramework, file_of

# Every CUDA from 10 to 13 can build for this.
_COMMON_ARCH = 75


def _square(values: Any) -> None:
    for index in range(values.size):
        values[index] *= values[index]


class Numba(KernelFramework):
    name = "numba"

    @classmethod
    def is_meant_for_gpus(cls) -> bool:
        return file_of("numba_cuda") is not None

    def load_cuda(self) -> str:
        if self.module.config.ENABLE_CUDASIM:
            raise StageError("NUMBA_ENABLE_CUDASIM is set, so numba runs kernels on the CPU. Unset it.")
        importlib.import_module("numba.cuda")
        major, minor = importlib.import_module("numba.cuda.cudadrv.nvvm").NVVM().get_version()
        return f"with NVVM {major}.{minor}"

    def compile(self, arch: int | None) -> str:
        # With no capability, numba would ask for the current GPU's.
        arch = arch or _COMMON_ARCH
        self.module.cuda.compile_ptx(_square, (self.module.float32[:],), cc=divmod(arch, 10))
        return f"built a kernel for compute_{arch}"

    def start(self, visible: int) -> range:  # noqa: ARG002
        return range(len(self.module.cuda.gpus))

    def square(self, values: list[float], gpu: int) -> list[float]:
        cuda = self.module.cuda
        with cuda.gpus[gpu], warnings.catch_warnings():
            # It warns that one thread doesn't fill a GPU.
            warnings.simplefilter("ignore")
            array = cuda.to_device(importlib.import_module("numpy").array(values, "float32"))
            cuda.jit(_square)[1, 1](array)
            return list(array.copy_to_host().tolist())
