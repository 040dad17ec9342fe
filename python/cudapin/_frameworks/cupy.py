"""CuPy."""

from __future__ import annotations

import importlib
from typing import Any

from .._errors import NotRunError
from .base import KernelFramework

# Every CuPy operation includes this header, which needs CUDA's own.
_HEADER = "cupy/carray.cuh"
_SOURCE = f'#include <{_HEADER}>\nextern "C" __global__ void square(float *x) {{ x[0] *= x[0]; }}'


class CuPy(KernelFramework):
    name = "cupy"

    def load_cuda(self) -> str:
        if self.module.cuda.runtime.is_hip:
            raise self.cpu_only("`cudapin pick cupy` names a build that has it.")
        # CuPy loads these only at their first use.
        importlib.import_module("cupy_backends.cuda.libs.cublas")
        major, minor = self._nvrtc().getVersion()
        return f"with cublas and nvrtc {major}.{minor}"

    @staticmethod
    def _nvrtc() -> Any:
        return importlib.import_module("cupy_backends.cuda.libs.nvrtc")

    def compile(self, arch: int | None) -> str:
        supported = self._nvrtc().getSupportedArchs()
        # For a GPU that is newer than NVRTC, CuPy makes PTX for the newest that it knows.
        arch = min(arch, max(supported)) if arch else min(supported)
        try:
            self._compile_for(arch)
        except Exception as error:
            # Neither of these is the install's fault: CuPy's private functions have changed.
            if isinstance(error, (AttributeError, ImportError, TypeError)) or f'file "{_HEADER}"' in str(error):
                raise NotRunError("this version of cupy compiles only with a GPU") from error
            raise
        return f"built a kernel for compute_{arch}"

    @staticmethod
    def _compile_for(arch: int) -> None:
        # The public ways to compile all ask for the current GPU.
        core, compiler = importlib.import_module("cupy._core.core"), importlib.import_module("cupy.cuda.compiler")
        options = core.assemble_cupy_compiler_options(())
        # Newer versions add the folders of headers in these later steps.
        for step in ("add_runtime_include_dirs", "add_cupy_include_dirs"):
            options = getattr(core, step, tuple)(options)
        options += ("--device-as-default-execution-space", f"-arch=compute_{arch}")
        compiler._NVRTCProgram(_SOURCE, "square.cu").compile(options)

    def start(self, visible: int) -> range:  # noqa: ARG002
        return range(self.module.cuda.runtime.getDeviceCount())

    def square(self, values: list[float], gpu: int) -> list[float]:
        with self.module.cuda.Device(gpu):
            array = self.module.array(values, dtype="float32")
            return list((array * array).tolist())
