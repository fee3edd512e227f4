"""Confines the patches that importing a model needs to the thread that imports it."""

import io
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from functools import wraps
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

# Held while a model is traced, tried or lowered, since PyTorch's tracer is one for the process.
IMPORTING = threading.RLock()


class Owner:
    """Remembers which thread entered it, until that thread leaves."""

    def __enter__(self) -> "Owner":
        self._thread: int | None = threading.get_ident()
        return self

    def __exit__(self, *_failure: object) -> None:
        self._thread = None

    def is_calling(self) -> bool:
        return threading.get_ident() == self._thread

    def choose(self, own: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(usual)
        def either(*args: Any, **kwargs: Any) -> Any:
            return (own if self.is_calling() else usual)(*args, **kwargs)

        return either


@contextmanager
def patched(
    holder: Any, name: str, function: Callable[..., Any], *, static: bool = False
) -> Iterator[None]:
    """Replaces a function for this thread alone. `static` is for a static method."""
    with IMPORTING, Owner() as owner:
        either = owner.choose(function, getattr(holder, name))
        with patch.object(holder, name, staticmethod(either) if static else either):
            yield


@contextmanager
def without_warnings() -> Iterator[None]:
    with IMPORTING, Owner() as owner:
        # A filter's pattern can be anything that has a `match`.
        ignore = ("ignore", SimpleNamespace(match=lambda _: owner.is_calling()), Warning, None, 0)
        filters: Any = warnings.filters
        filters.insert(0, ignore)
        try:
            yield
        finally:
            with suppress(ValueError):
                filters.remove(ignore)


class _Stderr:
    def __init__(self, owner: Owner) -> None:
        self._owner, self._usual, self._dropped = owner, sys.stderr, io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dropped if self._owner.is_calling() else self._usual, name)


@contextmanager
def quietly() -> Iterator[None]:
    """Drops this thread's warnings, its log and what it prints on stderr."""
    with without_warnings(), Owner() as owner:
        stderr: Any = _Stderr(owner)
        with redirect_stderr(stderr), patched(logging.Logger, "handle", lambda *_: None):
            yield
