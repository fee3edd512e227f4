"""Undoes what a call of a model has done to Python's objects, so that it can be called again."""

import dis
import operator
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

_CONTAINERS = (dict, list, set, deque)
_MOST_SEARCHED = 1024  # A longer container is data, such as a vocabulary, and not structure.
_MOST_OBJECTS = 100_000
_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_UNSET = object()


class _State(NamedTuple):
    """One object's changeable part."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    same: Callable[[Any, Any], bool] = operator.is_


def _parts(container: Any) -> list[Any]:
    return [*container.keys(), *container.values()] if isinstance(container, dict) else [*container]


def _refill(container: Any, parts: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        half = len(parts) // 2
        for key, value in zip(parts[:half], parts[half:], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(parts)


def _same_parts(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(operator.is_, one, other))


def _attribute(owner: Any, name: str) -> _State:
    def write(value: Any) -> None:
        delattr(owner, name) if value is _UNSET else setattr(owner, name, value)

    def read() -> Any:
        try:
            return object.__getattribute__(owner, name)
        except (AttributeError, ValueError):
            return _UNSET

    return _State(read, write)


def _generator_state(one: Any) -> _State | None:
    def same_arrays(first: Any, second: Any) -> bool:
        return all(map(np.array_equal, first, second))

    if one is random or type(one) is random.Random:
        return _State(one.getstate, one.setstate, operator.eq)
    if one is np.random or isinstance(one, np.random.RandomState):
        return _State(one.get_state, one.set_state, same_arrays)
    if isinstance(one, np.random.Generator):
        bits = one.bit_generator
        return _State(
            lambda: bits.state, partial(setattr, bits, "state"), lambda a, b: repr(a) == repr(b)
        )
    return None


@cache
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and attributes that some code names, and the globals that it assigns."""
    inner = [_names_in(one) for one in code.co_consts if isinstance(one, CodeType)]
    assigned = {one.argval for one in dis.get_instructions(code) if one.opname == "STORE_GLOBAL"}
    return (
        frozenset(code.co_names).union(*(names for names, _ in inner)),
        frozenset(assigned).union(*(names for _, names in inner)),
    )


def _is_installed(file: str) -> bool:
    """Packages may also come from the system, the user's home or another environment."""
    return file.startswith(_INSTALLED) or "/site-packages/" in file or "/dist-packages/" in file


def _is_users(module: object) -> bool:
    file = getattr(module, "__file__", None)
    return not _is_installed(str(file)) if file else getattr(module, "__name__", "") == "__main__"


def slots_of(one: object) -> list[str]:
    kinds = type(one).__mro__
    return [
        name
        for kind in kinds
        for name, member in vars(kind).items()
        if type(member).__name__ == "member_descriptor" and "__slots__" in vars(kind)
        if getattr(type(one), name) is member  # Not hidden by a subclass's property.
    ]


class Snapshot:
    """The content of the containers in some objects and modules.

    If `deep`, it also follows other objects' attributes, closures, and the globals that the user's
    functions name. It stops at Python's and PyTorch's own objects, which threads may share.
    """

    def __init__(self, *roots: object, deep: bool = False) -> None:
        self._saved: list[tuple[_State, Any]] = []
        self._seen: dict[int, object] = {}
        self.containers: set[int] = set()
        waiting = deque(roots)
        while waiting and len(self._seen) < _MOST_OBJECTS:
            one = waiting.popleft()
            if isinstance(one, Tensor | str | int | float | None) or id(one) in self._seen:
                continue
            self._seen[id(one)] = one
            waiting += self._enter(one)
            if deep:
                waiting += self._enter_deeply(one)
        shared = filter(None, map(_generator_state, (random, np.random)))
        self._generators = [(state, state.read()) for state in shared]

    def _save(self, state: _State) -> Any:
        self._saved.append((state, state.read()))
        return self._saved[-1][1]

    def _enter(self, one: Any) -> Iterable[Any]:
        if isinstance(one, nn.Module):
            return [vars(one)]
        if isinstance(one, _CONTAINERS):
            self.containers.add(id(one))
            one = self._save(_State(partial(_parts, one), partial(_refill, one), _same_parts))
        return one if isinstance(one, tuple | list) and len(one) <= 2 * _MOST_SEARCHED else ()

    def _enter_deeply(self, one: Any) -> Iterator[Any]:
        package = str(type(one).__module__).partition(".")[0]
        if isinstance(one, FunctionType):
            yield from self._enter_function(one)
        elif isinstance(one, MethodType):
            yield from (one.__self__, one.__func__)
        elif isinstance(one, partial):
            yield from (one.func, one.args, one.keywords)
        elif isinstance(one, CellType):
            yield self._save(_attribute(one, "cell_contents"))
        elif isinstance(one, type):
            if _is_users(sys.modules.get(one.__module__)):
                yield from (*vars(one).values(), *one.__bases__)
        elif isinstance(one, ModuleType):
            return
        elif state := _generator_state(one):
            self._save(state)
        elif type(one) is np.ndarray and one.size <= _MOST_SEARCHED and one.flags.writeable:
            self._save(
                _State(one.copy, partial(np.copyto, one), lambda a, b: a.tobytes() == b.tobytes())
            )
        elif type(one) is SimpleNamespace or not (
            package in sys.stdlib_module_names or package in ("torch", "numpy", "overspill")
        ):
            yield from (type(one), getattr(one, "__dict__", None))
            yield from (self._save(_attribute(one, name)) for name in slots_of(one))

    def _enter_function(self, function: FunctionType) -> Iterator[Any]:
        yield from (function.__closure__, function.__defaults__)
        if _is_installed(function.__code__.co_filename):
            return
        names, assigned = _names_in(function.__code__)
        scope = function.__globals__
        for name in assigned & scope.keys():
            self._save(_State(partial(scope.get, name), partial(scope.__setitem__, name)))
        for value in map(scope.get, names):
            is_own_module = isinstance(value, ModuleType) and _is_users(value)
            yield from map(vars(value).get, names) if is_own_module else [value]

    def has_drawn(self) -> bool:
        """Whether NumPy's or Python's global generator has moved on."""
        return not all(state.same(state.read(), saved) for state, saved in self._generators)

    def has_changed(self) -> bool:
        return not all(state.same(state.read(), saved) for state, saved in self._saved)

    def restore(self, *, generators: bool) -> None:
        for state, saved in self._saved + (self._generators if generators else []):
            if not state.same(state.read(), saved):
                state.write(saved)
