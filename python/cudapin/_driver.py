"""The driver's own account of the GPUs.

A framework that has fallen back to the CPU says that there is no GPU, so its word alone can't tell that from a
machine that has none.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

from ._errors import NotRunError, StageError

_OUT_OF_MEMORY, _STUB, _UNAVAILABLE, _NO_DEVICE = 2, 34, 46, 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
# With less free memory than this, cuBLAS may be unable to load its kernels.
_ENOUGH_MEMORY = 512 << 20


@dataclass(frozen=True)
class Gpu:
    index: int
    handle: int
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        major, minor = self.capability
        return f"GPU {self.index} ({self.name}, sm_{major}{minor})"


class CudaError(StageError):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} gave error {code}. `cudapin doctor` says why, and what to do.")
        self.code = code


class Driver:
    """A driver that has started, and has at least one visible GPU."""

    def __init__(self, *, is_expected: bool) -> None:
        """`is_expected` says that the machine is known to have a driver, so that a stub is hiding it."""
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            # The loader has no error codes.
            if not str(error).startswith("libcuda.so.1: cannot open"):
                raise StageError(f"the driver's libcuda.so.1 doesn't load: {error}") from error
            if is_expected:
                raise NotRunError(
                    "there is a driver, but the loader doesn't find libcuda.so.1. If this is a container, start it "
                    "with --nv; otherwise put the driver's folder on LD_LIBRARY_PATH"
                ) from error
            raise NotRunError("there is no NVIDIA driver here") from error
        self.gpus = [self._gpu(index) for index in range(self._start(is_expected=is_expected))]
        version = self._query("cuDriverGetVersion")
        self.cuda = f"{version // 1000}.{version % 1000 // 10}"

    def _start(self, *, is_expected: bool) -> int:
        status = self._library.cuInit(0)
        if status == _STUB and is_expected:
            raise StageError("a link stub of libcuda hides the driver. Remove its folder from LD_LIBRARY_PATH.")
        if status == _STUB:
            raise NotRunError(f"there is no driver here, only a link stub of libcuda (error {_STUB})")
        if status not in (0, _NO_DEVICE):
            raise CudaError("cuInit", status)
        count = self._query("cuDeviceGetCount") if status == 0 else 0
        if count == 0:
            raise NotRunError(
                "no GPU is visible. In a job, request one (Slurm: --gpus 1), and check that CUDA_VISIBLE_DEVICES "
                "isn't empty."
            )
        return count

    def _gpu(self, index: int) -> Gpu:
        handle = self._query("cuDeviceGet", index)
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), handle)
        major = self._query("cuDeviceGetAttribute", _CAPABILITY_MAJOR, handle)
        minor = self._query("cuDeviceGetAttribute", _CAPABILITY_MINOR, handle)
        return Gpu(index, handle, name.value.decode(errors="replace"), (major, minor))

    def why_busy(self, gpu: Gpu) -> str | None:
        """Say why a healthy framework could fail on this GPU now, if it could.

        Each framework words a lack of memory differently, so this asks the driver.

        Raises:
            CudaError: The GPU's context no longer works, as after a faulting kernel.
        """
        try:
            free = self._free_memory(gpu)
        except CudaError as error:
            if error.code == _UNAVAILABLE:
                return "the GPU is busy or reserved, as in exclusive mode. Choose another with CUDA_VISIBLE_DEVICES."
            if error.code != _OUT_OF_MEMORY:
                raise
            free = 0
        if free < _ENOUGH_MEMORY:
            return "the GPU is out of memory. Another program may be using it; see `nvidia-smi`."
        return None

    def _free_memory(self, gpu: Gpu) -> int:
        context, previous = ctypes.c_void_p(), ctypes.c_void_p()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuCtxGetCurrent", ctypes.byref(previous))
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu.handle)
        try:
            self._call("cuCtxSetCurrent", context)
            self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        finally:
            self._library.cuCtxSetCurrent(previous)
            self._library.cuDevicePrimaryCtxRelease_v2(gpu.handle)
        return free.value

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, name)(*arguments)
        if status != 0:
            raise CudaError(name, status)

    def _query(self, name: str, *arguments: int) -> int:
        """Call a function whose first parameter receives an integer."""
        value = ctypes.c_int()
        self._call(name, ctypes.byref(value), *arguments)
        return value.value
