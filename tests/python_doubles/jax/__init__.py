"""JAX, which only logs why its plugin didn't start."""

from __future__ import annotations

import logging
import os
from types import SimpleNamespace
from typing import Any, NamedTuple

import double

__version__ = "0.10.2"
config = SimpleNamespace(jax_platforms=os.environ.get("JAX_PLATFORMS"))
config.update = lambda name, value: setattr(config, name, value)


class Device(NamedTuple):
    id: int | None

    def __str__(self) -> str:
        return "cpu:0" if self.id is None else f"cuda:{self.id}"


class Array(double.Array):
    @property
    def T(self) -> Array:  # noqa: N802
        return Array(self.values.T, self.gpu)

    def devices(self) -> set[Device]:
        return {Device(self.gpu)}


def local_devices(backend: str) -> list[Device]:
    if backend == "cpu":
        return [Device(None)]
    if double.has_fault("no-start"):
        cause = RuntimeError("Outdated cuDNN installation found.")
        logging.getLogger("jax._src.xla_bridge").error("Jax plugin configuration error", exc_info=cause)
    if default_backend() == "cpu":
        raise RuntimeError("Unknown backend cuda. Available backends are ['cpu']")
    return [Device(index) for index in range(double.gpu_count())]


def default_backend() -> str:
    return "gpu" if double.gpu_count() and config.jax_platforms != "cpu" else "cpu"


def device_put(values: Any, device: Device) -> Array:
    return Array(values, device.id)


def device_get(array: Array) -> Any:
    return array.values


def jit(function: Any) -> Any:
    return function


def _matmul(left: Array, right: Array, precision: str = "default") -> Any:
    return double.matmul(left, right.values, allows_tf32=precision != "highest")


lax = SimpleNamespace(Precision=SimpleNamespace(HIGHEST="highest"))
nn = SimpleNamespace(relu=double.relu, log_softmax=double.log_softmax)
numpy = SimpleNamespace(matmul=_matmul)
