"""The five stages, for one framework."""

from __future__ import annotations

from typing import Callable

from ._driver import CudaError, Driver, Gpu
from ._errors import NotRunError, StageError, WrongResultError, ask_doctor, describe
from ._frameworks import Framework, KernelFramework, ModelFramework
from ._model import TOLERANCE, Matrix, Model, largest_error, predictions
from ._report import NOT_REACHED, FrameworkReport, GpuResult, Inference, Stage, StageName, Status


def run_stages(
    framework: Framework,
    report: FrameworkReport,
    why_no_gpu: str | None,
    *,
    arch: int | None = None,
    has_driver: bool = False,
) -> None:
    """Add each result to `report` as soon as it's known.

    Args:
        framework: What to test.
        report: Where the results go.
        why_no_gpu: The reason to skip the stages that need a GPU, if there is one.
        arch: The GPU to compile for, such as 80. By default, one that the compiler supports.
        has_driver: Whether the machine is known to have a driver.
    """
    run = _Run(framework, report)
    stages: dict[StageName, Callable[[], str]] = {
        "load": framework.load,
        "compile": lambda: framework.compile(arch),
        "driver": lambda: run.driver(why_no_gpu, has_driver=has_driver),
        "ptx": run.kernel,
        "inference": run.inference,
    }
    failed = None
    for name, stage in stages.items():
        result = Stage(name, "not-run", f"{failed} failed") if failed else Stage(name, *_attempt(stage))
        report._add(result)
        if result.status == "failed":
            failed = name


def _attempt(stage: Callable[[], str]) -> tuple[Status, str]:
    try:
        return "passed", stage()
    except NotRunError as reason:
        return "not-run", str(reason)
    except StageError as error:
        return "failed", str(error)
    # A broken package may call `sys.exit` while it's imported.
    except (Exception, SystemExit) as error:
        return "failed", f"{describe(error).rstrip('.')}. {ask_doctor()}"


class _Run:
    def __init__(self, framework: Framework, report: FrameworkReport) -> None:
        self._framework = framework
        self._report = report
        self._driver: Driver | None = None
        # The GPUs that the framework can use.
        self._gpus: list[Gpu] = []
        # Set once a fault has left an error that CUDA may go on returning for every GPU.
        self._is_spoiled = False

    def driver(self, why_no_gpu: str | None, *, has_driver: bool) -> str:
        if why_no_gpu:
            raise NotRunError(why_no_gpu)
        driver, name = Driver(is_expected=has_driver), self._framework.name
        visible = _count_gpus(len(driver.gpus))
        problem = f"the driver, for CUDA {driver.cuda}, has {visible}, but {name} can't use CUDA"
        try:
            used = self._framework.start(len(driver.gpus))
        except NotRunError:
            raise
        except Exception as error:
            raise StageError(f"{problem}: {describe(error)}") from error
        self._gpus = [gpu for gpu in driver.gpus if gpu.index in used]
        if not self._gpus:
            raise StageError(f"{problem}, and would fall back to the CPU. {ask_doctor()}")
        self._driver = driver
        for gpu in driver.gpus:
            self._record(gpu, "not-run", NOT_REACHED if gpu in self._gpus else f"{name} doesn't list it")
        listed = visible if self._gpus == driver.gpus else f"{len(self._gpus)} of {visible}"
        return f"a driver for CUDA {driver.cuda} started, and {name} lists {listed}"

    def kernel(self) -> str:
        framework = self._framework
        if not isinstance(framework, KernelFramework):
            raise NotRunError("inference runs the framework's own kernels")
        if self._driver is None:
            raise NotRunError("needs a GPU")

        def square_on(gpu: Gpu) -> tuple[Status, str]:
            values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
            found = framework.square(values, gpu.index)
            if found != [value * value for value in values]:
                raise WrongResultError(f"wrong result: it gave {found} as the squares of 1 to 6.")
            return "not-run", NOT_REACHED

        return f"a small kernel ran on {_count_gpus(self._on_each_gpu(self._driver, square_on))}"

    def inference(self) -> str:
        framework = self._framework
        if not isinstance(framework, ModelFramework):
            raise NotRunError(f"cudapin has no model for {framework.name}")
        model = Model.built_in()
        expected = model.on_cpu()
        if self._driver is None:
            error = max(_judge(_score("the CPU", found, model, expected)) for found in framework.infer(model, None))
            raise NotRunError(f"needs a GPU. On the CPU, {_describe_agreement(model, error)}")
        errors = []

        def infer_on(gpu: Gpu) -> tuple[Status, str]:
            results = [_score(str(gpu), found, model, expected) for found in framework.infer(model, gpu.index)]
            worst = max(results, key=lambda it: float("inf") if it.largest_error is None else it.largest_error)
            self._report._add(worst)
            errors.append(_judge(worst))
            return "passed", f"{_describe_agreement(model, errors[-1])} against the CPU"

        self._on_each_gpu(self._driver, infer_on)
        return f"{_describe_agreement(model, max(errors))} against the CPU"

    def _on_each_gpu(self, driver: Driver, work: Callable[[Gpu], tuple[Status, str]]) -> int:
        """Return how many GPUs `work` succeeded on. It fails if a GPU is at fault, or if it succeeded on none."""
        failed, excused = [], []
        for gpu in self._gpus:
            self._report._start_gpu(str(gpu))
            try:
                self._record(gpu, *work(gpu))
            except Exception as error:
                excuse = None if isinstance(error, WrongResultError) else self._excuse(driver, gpu)
                if excuse:
                    self._record(gpu, "not-run", excuse)
                    excused.append(f"{gpu}, {excuse}")
                else:
                    self._record(gpu, "failed", describe(error))
                    failed.append(f"{gpu}, {describe(error)}")
        if failed or len(excused) == len(self._gpus):
            raise StageError("on " + " On ".join(failed or excused))
        return len(self._gpus) - len(excused)

    def _excuse(self, driver: Driver, gpu: Gpu) -> str | None:
        """Say why an error shows no fault in this GPU, if it doesn't."""
        if self._is_spoiled:
            return "its error may be left over from another GPU's. Choose it with CUDA_VISIBLE_DEVICES, and test again."
        try:
            return self._framework.why_unsupported(gpu.capability) or driver.why_busy(gpu)
        except CudaError:
            self._is_spoiled = True
            return None

    def _record(self, gpu: Gpu, status: Status, detail: str) -> None:
        self._report._add(GpuResult(str(gpu), status, detail))


def _count_gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"


def _score(device: str, found: Matrix, model: Model, expected: Matrix) -> Inference:
    return Inference(device, predictions(found), model.labels, largest_error(found, expected))


def _judge(result: Inference) -> float:
    """Return the largest error, if the result is right."""
    error = result.largest_error
    if error is None:
        raise WrongResultError("wrong result: some of its values aren't numbers.")
    if error > TOLERANCE or result.predictions != result.labels:
        raise WrongResultError(f"wrong result: it is off by up to {error:.1e}, and the tolerance is {TOLERANCE}.")
    return error


def _describe_agreement(model: Model, error: float) -> str:
    return f"{len(model.labels)} of {len(model.labels)} digits right, largest error {error:.1e}"
