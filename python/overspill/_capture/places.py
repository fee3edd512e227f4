"""Says where in a model something happens: in which module, and on which line of the user's."""

import traceback
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import NamedTuple

from torch import nn

from .._frames import in_library, in_overspill


class Place(NamedTuple):
    module: str  # Its name in the model.
    kind: str
    line: str = ""  # Such as "net.py:12".

    def __str__(self) -> str:
        return self.owner + (f" at {self.line}" if self.line else "")

    @property
    def owner(self) -> str:
        return f"{self.module or 'the model'} ({self.kind})"


def describe_failure(failure: BaseException) -> str:
    first_line = str(failure).strip().partition("\n")[0].rstrip(".")
    return f"{type(failure).__name__}: {first_line}"


class _Function(NamedTuple):
    """What all frames of one function have in common."""

    code: CodeType  # Kept, so that its id is not used again.
    is_users: bool
    is_method: bool
    calls_model: bool


def _function_of(frame: FrameType) -> _Function:
    code = frame.f_code
    records = frame.f_globals.get("__package__") == __package__  # No module has code here.
    return _Function(
        code,
        not in_library(frame),
        code.co_argcount > 0 and code.co_varnames[0] == "self" and not records,
        in_overspill(frame) and code.co_name in _MODEL_CALLERS,
    )


class Places:
    def __init__(self, model: nn.Module) -> None:
        self._modules = {
            id(module): Place(name, type(module).__name__) for name, module in model.named_modules()
        }
        self._model = self._modules[id(model)]
        self._functions: dict[int, _Function] = {}

    def of(self, frame: FrameType | None) -> Place:
        """The search goes outwards from a running frame, and ends where we called the model."""
        return self._search(frame, {})

    def of_failure(self, failure: BaseException) -> Place:
        lines = dict(traceback.walk_tb(failure.__traceback__))
        return self._search(next(reversed(lines), None), lines)

    def _search(self, frame: FrameType | None, lines: Mapping[FrameType, int]) -> Place:
        """It runs for each call of an operator, and so reads as little of a frame as it can."""
        module, line = None, ""
        while frame is not None and (not lines or frame in lines):
            if (known := self._functions.get(id(frame.f_code))) is None:
                known = self._functions[id(frame.f_code)] = _function_of(frame)
            if known.is_method and module is None:
                module = self._modules.get(id(frame.f_locals.get("self")))
            if known.is_users and not line:
                line = f"{known.code.co_filename}:{lines.get(frame) or frame.f_lineno}"
            if module and (line or known.calls_model):
                break
            frame = frame.f_back
        module = module or self._model
        return Place(module.module, module.kind, line)


_MODEL_CALLERS = ("record", "trial")
