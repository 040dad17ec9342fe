"""JAX."""

from __future__ import annotations

import importlib
import logging
import pkgutil
from typing import TYPE_CHECKING, Any, ClassVar, Iterator

from .._errors import NotRunError, StageError, WrongResultError, ask_doctor, describe
from .base import ModelFramework

if TYPE_CHECKING:
    from .._model import Matrix, Model

# JAX falls back to the CPU unless it can get the version of each of these.
_CHECKED_LIBRARIES = ["cuda_runtime", "cudnn", "cufft", "cupti", "cublas", "cusparse"]


class _LoggedErrors(logging.Handler):
    """JAX only logs why its plugin didn't start."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.errors: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.errors.append(record.exc_info[1])


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        return None


class Jax(ModelFramework):
    name = "jax"
    on_demand: ClassVar[dict[str, str]] = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def load_cuda(self) -> str:
        # The plugin finds NVIDIA's wheels by loading them before anything asks for them by name.
        for name in self._plugins():
            getattr(importlib.import_module(name), "_load_nvidia_libraries", lambda: None)()
        packages = [f"jax_cuda{name.rpartition('cuda')[2]}_plugin" for name in self._plugins()]
        versions = next(filter(None, (_optional(f"{name}._versions") for name in [*packages, "jaxlib.cuda"])), None)
        if versions is None:
            # Before 0.4.17, CUDA was part of jaxlib, which had no version checks.
            if self._plugins() or _optional("jaxlib.cuda._linalg"):
                return "whose CUDA libraries load only with a GPU"
            raise self.cpu_only("`cudapin pick jax` names the packages that add it.")
        getters = {name: getattr(versions, f"{name}_get_version", None) for name in _CHECKED_LIBRARIES}
        found, missing = [], []
        for name, getter in getters.items():
            try:
                found += [f"{name} {getter()}"] if getter else []
            except RuntimeError:
                missing.append(name)
        if missing:
            raise StageError(f"jax can't load {', '.join(missing)}, so it would fall back to the CPU. {ask_doctor()}")
        return f"with {', '.join(found)}"

    @staticmethod
    def _plugins() -> list[str]:
        """Return the installed CUDA plugins, such as `jax_plugins.xla_cuda12`."""
        folders = getattr(_optional("jax_plugins"), "__path__", [])
        names = [module.name for module in pkgutil.iter_modules(folders) if module.name.startswith("xla_cuda")]
        return [f"jax_plugins.{name}" for name in sorted(names, reverse=True)]

    def _gpus(self) -> dict[int, Any]:
        devices = self.module.local_devices(backend="cuda")
        return {getattr(device, "local_hardware_id", device.id): device for device in devices}

    def start(self, visible: int) -> list[int]:  # noqa: ARG002
        logger, logged = logging.getLogger("jax._src.xla_bridge"), _LoggedErrors()
        logger.addHandler(logged)
        try:
            gpus = self._gpus()
        except RuntimeError as error:
            platforms = self._platforms()
            if platforms and not {"cuda", "gpu"} & set(platforms):
                raise StageError(f"JAX_PLATFORMS is {','.join(platforms)}. Unset it.") from error
            raise StageError(describe([*logged.errors, error][0])) from error
        finally:
            logger.removeHandler(logged)
        if self.module.default_backend() == "cpu":
            raise StageError("its default backend is the CPU. Check JAX_PLATFORMS and JAX_PLATFORM_NAME.")
        return list(gpus)

    def _platforms(self) -> list[str]:
        return list(filter(None, (getattr(self.module.config, "jax_platforms", None) or "").split(",")))

    def _cpu(self) -> Any:
        # Asking for any device starts every platform, and CUDA's may fail with no GPU.
        if self.owns_process:
            self.module.config.update("jax_platforms", "cpu")
        try:
            return self.module.local_devices(backend="cpu")[0]
        except RuntimeError as error:
            raise NotRunError("needs a GPU") from error

    def infer(self, model: Model, gpu: int | None) -> Iterator[Matrix]:
        jax, numpy = self.module, importlib.import_module("numpy")
        device = self._cpu() if gpu is None else self._gpus()[gpu]

        def forward(arrays: list[Any]) -> Any:
            images, weights_1, bias_1, weights_2, bias_2 = arrays
            # The default precision is TF32.
            exact = jax.lax.Precision.HIGHEST
            hidden = jax.nn.relu(jax.numpy.matmul(images, weights_1.T, precision=exact) + bias_1[None])
            return jax.nn.log_softmax(jax.numpy.matmul(hidden, weights_2.T, precision=exact) + bias_2[None])

        scores = jax.jit(forward)([jax.device_put(numpy.array(it, numpy.float32), device) for it in model.arrays()])
        if set(scores.devices()) != {device}:
            raise WrongResultError(f"jax computed on {', '.join(map(str, scores.devices()))} instead.")
        yield jax.device_get(scores).tolist()
