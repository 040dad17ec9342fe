"""PyTorch."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Iterator

from .._errors import WrongResultError
from .base import ModelFramework

if TYPE_CHECKING:
    from .._model import Matrix, Model


class Torch(ModelFramework):
    name = "torch"

    def load_cuda(self) -> str:
        # A ROCm build answers to "cuda" too, but has no version here.
        if not self.module.version.cuda:
            raise self.cpu_only("`cudapin pick torch` names a build that has it.")
        return f"built for CUDA {self.module.version.cuda}"

    def start(self, visible: int) -> range:  # noqa: ARG002
        # Unlike `is_available`, this gives the reason.
        self.module.cuda.init()
        return range(self.module.cuda.device_count())

    def why_unsupported(self, capability: tuple[int, int]) -> str | None:
        built = self.module.cuda.get_arch_list()
        code = [(kind, divmod(int(number), 10)) for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(built))]
        # A cubin runs only within its major version, and PTX on anything newer.
        if not code or any(it <= capability and (kind == "compute" or it[0] == capability[0]) for kind, it in code):
            return None
        return f"this torch has code only for {' '.join(built)}. `cudapin pick torch` names a build that fits."

    def infer(self, model: Model, gpu: int | None) -> Iterator[Matrix]:
        torch = self.module
        device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
        # TF32 and autocast leave doubles alone. Turning TF32 off and on again isn't safe, because torch has several
        # switches for it, and refuses a mix of them.
        dtype = torch.float32 if self.owns_process else torch.float64
        images, weights_1, bias_1, weights_2, bias_2 = (
            torch.tensor(array, dtype=dtype, device=device) for array in model.arrays()
        )
        layers = torch.nn.functional
        hidden = layers.relu(layers.linear(images, weights_1, bias_1))
        scores = layers.log_softmax(layers.linear(hidden, weights_2, bias_2), dim=1)
        if scores.device != device:
            raise WrongResultError(f"torch computed on {scores.device} instead.")
        yield scores.tolist()
