"""What the stages need from a framework."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Collection, Iterator

from .._errors import NotRunError, StageError, describe

if TYPE_CHECKING:
    from .._model import Matrix, Model


class Framework(ABC):
    # The name that it's imported by.
    name: ClassVar[str]
    # The variables that make it take GPU memory only as it needs it.
    on_demand: ClassVar[dict[str, str]] = {}

    def __init__(self, *, owns_process: bool) -> None:
        """Unless the test owns the process, it must leave the framework's settings as they are."""
        self.owns_process = owns_process
        self.module: Any = None

    @classmethod
    def is_installed(cls) -> bool:
        return file_of(cls.name) is not None

    @classmethod
    def is_meant_for_gpus(cls) -> bool:
        """Return false for an install that is usually just another package's dependency, for use on the CPU."""
        return True

    def load(self) -> str:
        """Import it, and load what it can of CUDA with no GPU."""
        file = file_of(self.name)
        if file and file.stem != "__init__":
            raise StageError(f"{file} is imported in place of the package {self.name}. Rename that file.")
        try:
            self.module = importlib.import_module(self.name)
        except (Exception, SystemExit) as error:
            raise StageError(f"`import {self.name}` fails: {describe(error)}") from error
        return f"{self.name} {self.module.__version__}, {self.load_cuda()}"

    @abstractmethod
    def load_cuda(self) -> str:
        """Describe its CUDA. This fails for a build that has none."""

    def cpu_only(self, fix: str) -> StageError:
        return StageError(f"{self.name} {self.module.__version__} has no CUDA support, so it runs on the CPU. {fix}")

    def compile(self, arch: int | None) -> str:  # noqa: ARG002
        """Build a kernel for this GPU, without using one."""
        raise NotRunError(f"{self.name} compiles nothing without a GPU")

    @abstractmethod
    def start(self, visible: int) -> Collection[int]:
        """Start its CUDA, and return the driver's index of each GPU that it can use, out of `visible`."""

    def why_unsupported(self, capability: tuple[int, int]) -> str | None:  # noqa: ARG002
        """Say that the build has no code for this GPU, if that is known."""
        return None


class ModelFramework(Framework):
    @abstractmethod
    def infer(self, model: Model, gpu: int | None) -> Iterator[Matrix]:
        """Yield the model's log-probabilities from each way that it has of running it. `None` is the CPU.

        It must raise `WrongResultError` for a result that was computed on another device.
        """


class KernelFramework(Framework):
    @abstractmethod
    def square(self, values: list[float], gpu: int) -> list[float]:
        """Square the numbers 1 to 6 on a GPU."""


def file_of(module: str) -> Path | None:
    """Find a top-level module without importing it. A bare folder of that name doesn't count."""
    if sys.modules.get(module):
        origin = getattr(sys.modules[module], "__file__", None)
    else:
        spec = importlib.util.find_spec(module)
        origin = spec.origin if spec and spec.has_location else None
    return Path(origin) if origin else None


def mapped_files() -> list[str]:
    """Return the shared libraries that this process has loaded."""
    lines = Path("/proc/self/maps").read_text(encoding="utf-8", errors="replace").splitlines()
    return sorted({line[line.index("/") :] for line in lines if "/" in line and ".so" in line})
