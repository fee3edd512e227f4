"""Says where in a model something happens: in which module, and on which line of the user's."""

import traceback
from collections.abc import Iterable
from types import FrameType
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


class Places:
    def __init__(self, model: nn.Module) -> None:
        self._modules = {
            id(module): Place(name, type(module).__name__) for name, module in model.named_modules()
        }
        self._model = self._modules[id(model)]

    def of(self, frames: Iterable[tuple[FrameType, int]]) -> Place:
        """`frames` go outwards, each with its line. The search ends where we called the model."""
        module, line, inside = None, "", False
        for frame, number in frames:
            code = frame.f_code
            if module is None and code.co_argcount and code.co_varnames[0] == "self":
                module = self._modules.get(id(frame.f_locals.get("self")))
            if not line and not in_library(frame):
                line = f"{code.co_filename}:{number}"
            inside = inside or module is not None
            if inside and (line or (in_overspill(frame) and code.co_name in _MODEL_CALLERS)):
                break
        return (module or self._model)._replace(line=line)

    def of_failure(self, failure: BaseException) -> Place:
        return self.of(reversed(list(traceback.walk_tb(failure.__traceback__))))


_MODEL_CALLERS = ("record", "trial")
