"""What the test found. The names and values are those of `cudapin test --json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

StageName = Literal["load", "compile", "driver", "ptx", "inference"]
Status = Literal["passed", "failed", "not-run"]
Verdict = Literal["passed", "partial", "failed", "no-gpu"]

NOT_REACHED = "the model wasn't run on it"


@dataclass(frozen=True)
class Stage:
    """One step of the test."""

    name: StageName
    status: Status
    detail: str


@dataclass(frozen=True)
class GpuResult:
    """How the test went on one GPU."""

    gpu: str
    status: Status
    detail: str


@dataclass(frozen=True)
class Inference:
    """The model's results on one GPU. `largest_error` is None if a result was NaN or infinite."""

    gpu: str
    predictions: list[int]
    labels: list[int]
    largest_error: float | None


@dataclass
class FrameworkReport:
    """One framework's results."""

    name: str
    stages: list[Stage] = field(default_factory=list)
    gpus: list[GpuResult] = field(default_factory=list)
    inference: list[Inference] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        """The verdict for this framework alone."""
        return _verdict(self.stages)

    def _start_gpu(self, gpu: str) -> None:
        """Note that a crash from now on is this GPU's. Only a parent process can use that."""

    def _add(self, result: Stage | GpuResult | Inference) -> None:
        if isinstance(result, Stage):
            self.stages.append(result)
        elif isinstance(result, Inference):
            self.inference.append(result)
        else:
            self.gpus = list({known.gpu: known for known in [*self.gpus, result]}.values())

    def __str__(self) -> str:
        """Return a line for each stage, and for each GPU if there are several."""
        lines = [f"  {stage.name:<9}  {stage.status:<7}  {stage.detail}" for stage in self.stages]
        if len(self.gpus) > 1:
            lines += [f"  {gpu.gpu}  {gpu.status}  {gpu.detail}" for gpu in self.gpus]
        return "\n".join([self.name, *lines])


@dataclass(repr=False)
class Report:
    """The results of every framework that was tested."""

    frameworks: list[FrameworkReport]

    @property
    def verdict(self) -> Verdict:
        """The verdict, which is "failed" if any framework's is."""
        return _verdict([stage for framework in self.frameworks for stage in framework.stages])

    def __bool__(self) -> bool:
        """Return whether the model ran on a GPU, and nothing failed."""
        return self.verdict == "passed"

    def __repr__(self) -> str:
        """Return one line, since a notebook shows it below what `check` printed."""
        return f"<cudapin.Report: {self.verdict}>"

    def __str__(self) -> str:
        """Return each framework's stages, then the verdict."""
        return "\n\n".join([*map(str, self.frameworks), f"Verdict: {self.verdict}"])


def _verdict(stages: list[Stage]) -> Verdict:
    if any(stage.status == "failed" for stage in stages):
        return "failed"
    passed = {stage.name for stage in stages if stage.status == "passed"}
    if "inference" in passed:
        return "passed"
    return "partial" if "driver" in passed else "no-gpu"
