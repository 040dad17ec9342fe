"""TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Iterator

from .._errors import NotRunError, StageError, WrongResultError
from .base import ModelFramework

if TYPE_CHECKING:
    from .._model import Matrix, Model


class TensorFlow(ModelFramework):
    name = "tensorflow"
    on_demand: ClassVar[dict[str, str]] = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}

    def load_cuda(self) -> str:
        if not self.module.test.is_built_with_cuda():
            raise self.cpu_only("`cudapin pick tensorflow` names a build that has it.")
        return "whose CUDA libraries load only with a GPU"

    def _gpus(self) -> dict[int, str]:
        """Return the name of a logical device on each GPU. A program can hide some GPUs, and split others."""
        config = self.module.config
        physical = config.list_physical_devices("GPU")
        indexes = []
        for device in config.get_visible_devices("GPU"):
            indexes += [physical.index(device)] * len(config.get_logical_device_configuration(device) or [device])
        logical = config.list_logical_devices("GPU")
        if logical and len(logical) != len(indexes):
            raise StageError("it ignores some GPUs, and doesn't say which. Choose one with CUDA_VISIBLE_DEVICES.")
        return {index: device.name for index, device in zip(indexes, logical)}

    def start(self, visible: int) -> list[int]:  # noqa: ARG002
        self._require_eager()
        return list(self._gpus())

    def _require_eager(self) -> None:
        if not self.module.executing_eagerly():
            raise NotRunError("eager execution is off in this process")

    def infer(self, model: Model, gpu: int | None) -> Iterator[Matrix]:
        self._require_eager()
        tf = self.module
        device = "/device:CPU:0" if gpu is None else self._gpus()[gpu]
        # TF32 leaves doubles alone, so the caller's setting can stay.
        dtype = tf.float32 if self.owns_process else tf.float64
        if self.owns_process:
            tf.config.experimental.enable_tensor_float_32_execution(False)

        def forward(arrays: list[Any]) -> list[Any]:
            images, weights_1, bias_1, weights_2, bias_2 = arrays
            first = tf.matmul(images, weights_1, transpose_b=True)
            hidden = tf.nn.relu(first + bias_1)
            second = tf.matmul(hidden, weights_2, transpose_b=True)
            return [first, hidden, second, tf.nn.log_softmax(second + bias_2)]

        # Keras compiles with XLA by default, and only that needs ptxas and libdevice.
        for run in (forward, tf.function(forward, jit_compile=True, autograph=False)):
            with tf.device(device):
                steps = run([tf.constant(array, dtype) for array in model.arrays()])
            # Soft placement moves an operation to the CPU in silence, so every step is checked.
            for step in steps:
                if not step.backing_device.endswith(device):
                    raise WrongResultError(f"tensorflow computed on {step.backing_device} instead.")
            yield steps[-1].numpy().tolist()
