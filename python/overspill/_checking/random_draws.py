"""Finds a model's draws from NumPy's and Python's random numbers, which all threads share."""

import random
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from .._capture.subject import Subject
from .._frames import following_lines
from .._threads import patched

_RUNS = 5


def _state() -> object:
    _, keys, *place = np.random.get_state()
    return random.getstate(), keys.tobytes(), place


def _calls_by_name(subject: Subject, run: Callable[[], object]) -> list[str]:
    """The places that call the likes of `np.random.rand`."""
    places: dict[str, None] = {}

    def noted(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        places[subject.place()] = None
        return function(*args, **kwargs)

    with ExitStack() as patches:
        for module in (random, np.random):
            for name, function in list(vars(module).items()):
                owner = getattr(function, "__self__", None)
                if isinstance(owner, random.Random | np.random.RandomState) and "state" not in name:
                    patches.enter_context(patched(module, name, partial(noted, function)))
        run()
    return list(places)


def _changes_by_line(subject: Subject, run: Callable[[], object]) -> list[str | None]:
    """The places during which the state changes, with None for PyTorch's own code."""
    places: dict[str | None, None] = {}
    state, place = _state(), None

    def visit(frame: FrameType | None) -> None:
        nonlocal state, place
        if (now := _state()) != state:
            places[place] = None
        state, place = now, subject.place(frame) if frame else None

    with following_lines(visit):
        run()
    return list(places)


def foreign_draws(subject: Subject, run: Callable[[], object]) -> list[str]:
    """The lines of the model that draw random numbers from NumPy or Python, when it is `run`.

    A function imported by name escapes the patches, and shows only as a change of the generator's
    state. Another thread may cause that too, so it counts only on the same line in every run.
    """
    before = _state()
    if (named := _calls_by_name(subject, run)) or _state() == before:
        return named
    places = _changes_by_line(subject, run)
    for _ in range(_RUNS - 1):
        again = _changes_by_line(subject, run) if places and None not in places else []
        places = [place for place in places if place in again and None not in again]
    return [place for place in places if place]
