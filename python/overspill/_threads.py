"""Keeps what an import changes in the process from other threads."""

import builtins
import io
import logging
import math
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from functools import wraps
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from torch._export import non_strict_utils
from torch.export import _trace
from torch.fx._symbolic_trace import _Patcher

# Held while a model is traced, tried or lowered, since PyTorch's tracer is one for the process.
IMPORTING = threading.RLock()


class _Owner:
    """The thread that entered it, until it leaves."""

    def __enter__(self) -> "_Owner":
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
    """Replaces a function for this thread alone. `static` is for a class's that takes no self."""
    with IMPORTING, _Owner() as owner:
        either = owner.choose(function, getattr(holder, name))
        with patch.object(holder, name, staticmethod(either) if static else either):
            yield


@contextmanager
def without_warnings() -> Iterator[None]:
    with IMPORTING, _Owner() as owner:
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
    def __init__(self, owner: _Owner) -> None:
        self._owner, self._usual, self._dropped = owner, sys.stderr, io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dropped if self._owner.is_calling() else self._usual, name)


@contextmanager
def quietly() -> Iterator[None]:
    """Drops this thread's warnings, its log and what it prints on stderr."""
    with without_warnings(), _Owner() as owner:
        stderr: Any = _Stderr(owner)
        with redirect_stderr(stderr), patched(logging.Logger, "handle", lambda *_: None):
            yield


_override_builtins = _trace._override_builtin_ops


@contextmanager
def _override_builtins_here() -> Iterator[None]:
    """Export's `max`, `min` and `math.pow`, which treat tensors otherwise than Python's."""
    spare = SimpleNamespace(max=max, min=min, pow=math.pow)
    with patch.multiple(non_strict_utils, builtins=spare, math=spare), _override_builtins():
        overrides = dict(vars(spare))
    with ExitStack() as patches:
        for name, function in overrides.items():
            patches.enter_context(patched(math if name == "pow" else builtins, name, function))
        yield


@contextmanager
def tracing_this_thread() -> Iterator[None]:
    """Or else a trace takes over every call of a module, whichever thread makes it."""
    patch_method = _Patcher.patch_method

    def patch_here(patcher: Any, kind: type, name: str, function: Any, **options: Any) -> None:
        patch_method(patcher, kind, name, owner.choose(function, getattr(kind, name)), **options)

    with (
        _Owner() as owner,
        patched(_Patcher, "patch_method", patch_here),
        patched(_trace, "_override_builtin_ops", _override_builtins_here),
    ):
        yield
