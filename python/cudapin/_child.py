"""The child process of `cudapin test --python`. `src/smoke/python.rs` sends its request, and reads its messages."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from typing import Any

from ._frameworks import installed, mapped_files, select
from ._report import FrameworkReport, GpuResult, Inference, Stage
from ._stages import run_stages

_MESSAGE_MARK = "\x1ecudapin "


class _Parent:
    """Keeps stdout for messages. What a framework prints there goes to stderr, and can't split one."""

    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "w", encoding="ascii")
        os.dup2(2, 1)

    def send(self, kind: str, body: object) -> None:
        print(_MESSAGE_MARK + json.dumps({kind: body}), file=self._pipe, flush=True)


class _SentReport(FrameworkReport):
    """Sends each result at once, so that it arrives even if the process then crashes."""

    def __init__(self, name: str, parent: _Parent) -> None:
        super().__init__(name)
        self._parent = parent

    def _start_gpu(self, gpu: str) -> None:
        self._parent.send("GpuStarted", gpu)

    def _add(self, result: Stage | GpuResult | Inference) -> None:
        if isinstance(result, Stage):
            self._parent.send("LibrariesLoaded", mapped_files())
        kind = {Stage: "StageEnded", GpuResult: "GpuUpdated", Inference: "Inferred"}[type(result)]
        # JSON can't hold the surrogates that stand for a file name's undecodable bytes.
        fields = {name: _printable(value) for name, value in asdict(result).items()}
        self._parent.send(kind, fields)


def _printable(value: object) -> object:
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _test(parent: _Parent, options: dict[str, Any]) -> None:
    (kind,) = select([options["framework"]])
    os.environ.update(kind.on_demand)
    capability = options["capability"]
    run_stages(
        kind(owns_process=True),
        _SentReport(kind.name, parent),
        options["why_no_gpu"],
        arch=int(capability[len("sm_") :]) if capability else None,
        has_driver=options["has_driver"],
    )


def main(argument: str) -> None:
    parent, request = _Parent(), json.loads(argument)
    if request == "List":
        found = [{"name": kind.name, "is_meant_for_gpus": kind.is_meant_for_gpus()} for kind in installed()]
        parent.send("Installed", found)
    else:
        _test(parent, request["Test"])
    sys.stdout.flush()
    # Skip the frameworks' exit handlers and threads, which can hang.
    os._exit(0)
