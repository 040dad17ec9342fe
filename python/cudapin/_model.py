"""The digit classifier, and its reference results. `examples/train_model.rs` writes `model.bin`."""

from __future__ import annotations

import math
import pkgutil
import struct
from dataclasses import dataclass
from itertools import islice
from typing import List

Matrix = List[List[float]]

_PIXELS, _HIDDEN, _CLASSES, _IMAGES = 64, 32, 10, 20

# Single-precision rounding gives about 1e-5, while one wrong weight, or TF32, gives far more than this.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Model:
    """Two dense layers, with a ReLU after the first and a log-softmax after the second.

    The weights have one row for each output.
    """

    hidden_weights: Matrix
    hidden_bias: list[float]
    output_weights: Matrix
    output_bias: list[float]
    images: Matrix
    labels: list[int]

    @classmethod
    def built_in(cls) -> Model:
        data = pkgutil.get_data(__package__, "model.bin") or b""
        floats = (value for (value,) in struct.iter_unpack("<f", data))

        def row(length: int) -> list[float]:
            return list(islice(floats, length))

        return cls(
            hidden_weights=[row(_PIXELS) for _ in range(_HIDDEN)],
            hidden_bias=row(_HIDDEN),
            output_weights=[row(_HIDDEN) for _ in range(_CLASSES)],
            output_bias=row(_CLASSES),
            images=[row(_PIXELS) for _ in range(_IMAGES)],
            labels=[int(label) for label in row(_IMAGES)],
        )

    def arrays(self) -> list[Matrix | list[float]]:
        """Return the images, then each layer's weights and bias."""
        return [self.images, self.hidden_weights, self.hidden_bias, self.output_weights, self.output_bias]

    def on_cpu(self) -> Matrix:
        """Compute each image's log-probabilities in double precision, with no framework."""
        results = []
        for image in self.images:
            hidden = [max(value, 0.0) for value in _dense(image, self.hidden_weights, self.hidden_bias)]
            scores = _dense(hidden, self.output_weights, self.output_bias)
            normaliser = math.log(sum(map(math.exp, scores)))
            results.append([score - normaliser for score in scores])
        return results


def _dense(inputs: list[float], weights: Matrix, biases: list[float]) -> list[float]:
    return [sum(weight * value for weight, value in zip(row, inputs)) + bias for row, bias in zip(weights, biases)]


def predictions(scores: Matrix) -> list[int]:
    return [max(range(len(row)), key=row.__getitem__) for row in scores]


def largest_error(found: Matrix, expected: Matrix) -> float | None:
    """Return None if a result is missing, NaN or infinite. `max` alone can overlook a NaN."""
    if [len(row) for row in found] != [len(row) for row in expected]:
        return None
    errors = [abs(value - wanted) for rows in zip(found, expected) for value, wanted in zip(*rows)]
    return max(errors) if all(map(math.isfinite, errors)) else None
