"""The ways in which a stage ends early."""

from __future__ import annotations

import shlex
import sys

_LONGEST_DETAIL = 600


class StageError(Exception):
    """The stage failed, and the message is its whole detail."""


class WrongResultError(StageError):
    """A GPU's result is wrong, or didn't come from it. A lack of memory doesn't excuse that."""


class NotRunError(Exception):
    """The stage can't run here, which is no fault."""


def ask_doctor() -> str:
    return f"`cudapin doctor {shlex.quote(sys.prefix)}` looks for what is missing."


def describe(error: BaseException) -> str:
    """Put an error on one line. Frameworks often follow the cause with pages of general advice."""
    if isinstance(error, (StageError, NotRunError)):
        return str(error)
    text = " ".join(str(error).split())
    if len(text) > _LONGEST_DETAIL:
        text = f"{text[:_LONGEST_DETAIL]}..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
