"""Finds the custom autograd.Function that is running, which PyTorch tells no mode about."""

import inspect
import traceback
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from torch.autograd import Function

from .._torch_internals import function_of


def _subclasses(kind: type) -> Iterator[Any]:
    for one in type.__subclasses__(kind):
        yield one
        yield from _subclasses(one)


class Functions:
    def __init__(self) -> None:
        self._by_code: dict[CodeType | None, Any] = {
            getattr(inspect.unwrap(one.forward), "__code__", None): one
            for one in _subclasses(Function)
        }

    def outermost(self, frames: Sequence[FrameType]) -> FrameType | None:
        """The frame of a function's `forward`. `frames` go outwards."""
        return next((frame for frame in reversed(frames) if frame.f_code in self._by_code), None)

    def raising(self, failure: BaseException) -> Any:
        """The outermost function that the failure came out of, if there is one."""
        frames = [frame for frame, _ in traceback.walk_tb(failure.__traceback__)]
        frame = self.outermost(frames[::-1])
        return frame and self._by_code[frame.f_code]

    def call_in(self, frame: FrameType) -> tuple[Any, list[Any]]:
        """The function and its arguments, before its first operator has run."""
        names, rest, _, values = inspect.getargvalues(frame)
        arguments = [
            *map(values.get, names[: frame.f_code.co_argcount]),
            *(values[rest] if rest else ()),
        ]
        if function := function_of(arguments[0]):
            return function, arguments[1:]
        return self._by_code[frame.f_code], arguments
