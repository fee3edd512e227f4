"""Tells the user's code from libraries' on the call stack."""

import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType
from typing import Any

_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")
_PYTORCH_USES = ("mpmath", "numpy", "sympy", "typing_extensions")


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def in_overspill(frame: FrameType) -> bool:
    return _package(frame) == __package__


def _in_framework(frame: FrameType) -> bool:
    generated = frame.f_code.co_filename.startswith("<eval_with_key>")
    return _package(frame) == "torch" or generated or in_overspill(frame)


def in_library(frame: FrameType) -> bool:
    """Whether a frame is PyTorch's, ours or Python's. A model's package counts as the user's."""
    package, file = _package(frame), frame.f_code.co_filename
    if package in sys.stdlib_module_names:  # The user's module may have such a name too.
        return file.startswith((*_STANDARD, "<string>"))
    return _in_framework(frame) or package in _PYTORCH_USES or package.startswith("namedtuple_")


def stack() -> Iterator[FrameType]:
    """The frames from the caller outwards."""
    return (frame for frame, _ in walk_stack(sys._getframe(1)))


def users_line() -> str:
    """Such as " at train.py:12", or empty if none of the user's code is running."""
    frame = next((one for one in stack() if not in_library(one)), None)
    return f" at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def warn(message: str) -> None:
    """Warns at the user's line."""
    depth = next((depth for depth, frame in enumerate(stack()) if not in_library(frame)), 0)
    warnings.warn(message, stacklevel=depth + 1)


@contextmanager
def following_lines(visit: Callable[[FrameType | None], None]) -> Iterator[None]:
    """Calls `visit` before each stretch of this thread's work in the user's code, with its frame.

    Before a stretch in PyTorch's code or ours, it gets None.
    """

    def in_users_frame(frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line":
            visit(frame)
        elif event == "return":
            resume(frame.f_back)
        return in_users_frame

    def in_frameworks_frame(frame: FrameType, event: str, _argument: object) -> Any:
        if event == "return":
            resume(frame.f_back)
        return in_frameworks_frame

    def resume(frame: FrameType | None) -> None:
        visit(None if frame is None or in_library(frame) else frame)

    def enter(frame: FrameType, _event: str, _argument: object) -> Any:
        if not in_library(frame):
            return in_users_frame
        if not _in_framework(frame) or frame.f_back is None or in_library(frame.f_back):
            return None
        visit(None)
        frame.f_trace_lines = False
        return in_frameworks_frame

    earlier = sys.gettrace()
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(earlier)
