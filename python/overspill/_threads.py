"""Confines the patches that importing a model needs to the thread that imports it."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

# Held while a model is recorded, tried or lowered, since that patches what all threads share.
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
