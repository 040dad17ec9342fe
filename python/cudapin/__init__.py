"""Test whether this process's PyTorch, JAX or TensorFlow really computes on the GPUs.

    import cudapin
    cudapin.check()

The `cudapin` program holds a copy of this package, which `cudapin test --python` runs in a child process.
"""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager
from typing import Iterator

from ._frameworks import Framework, NoFrameworkError, select
from ._report import FrameworkReport, GpuResult, Inference, Report, Stage
from ._stages import run_stages

__all__ = ["FrameworkReport", "GpuResult", "Inference", "NoFrameworkError", "Report", "Stage", "check"]


def check(*frameworks: str, no_gpu: bool = False, quiet: bool = False) -> Report:
    """Run the smoke test in this process, print the result, and return it.

    The report is true only if its verdict is "passed", so `assert cudapin.check()` guards a job.

    Args:
        frameworks: Which to test, such as "torch". By default, those that this process has imported, or else all
            that are installed.
        no_gpu: Run only the stages that need no GPU.
        quiet: Print nothing.

    Raises:
        NoFrameworkError: A name is unknown or isn't installed, or there is no framework at all.
    """
    report = Report([])
    for kind in select(frameworks, preferred=sys.modules):
        result = FrameworkReport(kind.name)
        with _memory_on_demand(kind):
            run_stages(kind(owns_process=False), result, "no_gpu was given" if no_gpu else None)
        report.frameworks.append(result)
    if not quiet:
        print(report)
    return report


@contextmanager
def _memory_on_demand(kind: type[Framework]) -> Iterator[None]:
    """Keep a framework that only the test has imported from reserving the GPUs' memory."""
    is_callers = kind.name in sys.modules
    added = {} if is_callers else {name: value for name, value in kind.on_demand.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
