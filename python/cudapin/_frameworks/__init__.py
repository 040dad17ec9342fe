"""How to drive each framework. Importing this imports none of them."""

from __future__ import annotations

from typing import Container, Sequence

from .base import Framework, KernelFramework, ModelFramework, mapped_files
from .cupy import CuPy
from .jax import Jax
from .numba import Numba
from .onnxruntime import OnnxRuntime
from .tensorflow import TensorFlow
from .torch import Torch

__all__ = ["Framework", "KernelFramework", "ModelFramework", "NoFrameworkError", "installed", "mapped_files", "select"]

# JAX and TensorFlow come last, because in a shared process they may reserve most of each GPU's memory.
_ALL: list[type[Framework]] = [Torch, CuPy, Numba, OnnxRuntime, Jax, TensorFlow]


class NoFrameworkError(LookupError):
    """There is nothing to test."""


def installed() -> list[type[Framework]]:
    return [kind for kind in _ALL if kind.is_installed()]


def select(names: Sequence[str], preferred: Container[str] = ()) -> list[type[Framework]]:
    """Return the frameworks with these names. With no names, return those in `preferred`, or else all installed."""
    known, found = [kind.name for kind in _ALL], installed()
    for name in names:
        if name not in known:
            raise NoFrameworkError(f"`{name}` isn't one of {', '.join(known)}")
        if all(kind.name != name for kind in found):
            raise NoFrameworkError(f"{name} isn't installed")
    if names:
        return [kind for kind in found if kind.name in names]
    if not found:
        raise NoFrameworkError(f"none of {', '.join(known)} is installed")
    found = [kind for kind in found if kind.name in preferred] or found
    return [kind for kind in found if kind.is_meant_for_gpus()] or found
