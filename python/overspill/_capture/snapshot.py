"""Undoes what a call of a model has done to Python's objects, so that it can be called again."""

import random
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

_CONTAINERS = (dict, list, set, deque)
_MOST_SEARCHED = 1024  # A longer container is data, such as a vocabulary, and not structure.


def _parts(container: Any) -> list[Any]:
    return [*container.keys(), *container.values()] if isinstance(container, dict) else [*container]


class Snapshot:
    """The content of the containers in some objects and modules, and of the global generators."""

    def __init__(self, *roots: object) -> None:
        self._contents: dict[int, tuple[Any, list[Any]]] = {}
        waiting = list(roots)
        while waiting:
            one = waiting.pop()
            if isinstance(one, nn.Module):
                one = vars(one)
            if isinstance(one, tuple):
                waiting += one
            elif isinstance(one, _CONTAINERS) and id(one) not in self._contents:
                parts = _parts(one) if one else []
                self._contents[id(one)] = one, parts
                waiting += parts if len(parts) <= _MOST_SEARCHED or type(one) is not list else ()
        self.generators = random.getstate(), np.random.get_state()

    def drew_before(self, later: "Snapshot") -> bool:
        """Whether NumPy's or Python's generator moved on between this snapshot and a later one."""
        (python, numpy), (later_python, later_numpy) = self.generators, later.generators
        return python != later_python or not all(map(np.array_equal, numpy, later_numpy))

    def restore(self, *, generators: bool) -> None:
        for container, parts in self._contents.values():
            if list(map(id, _parts(container))) == list(map(id, parts)):
                continue
            container.clear()
            if isinstance(container, dict):
                half = len(parts) // 2
                for key, value in zip(parts[:half], parts[half:], strict=True):
                    container[key] = value
            else:
                (container.update if isinstance(container, set) else container.extend)(parts)
        if generators:
            random.setstate(self.generators[0])
            np.random.set_state(self.generators[1])


def leaves_of(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """What an argument holds, also in its attributes, each named as the model would write it."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Mapping):
        parts = [(f"{name}[{key}]", one) for key, one in value.items()]
    elif isinstance(value, tuple | list):
        parts = [(f"{name}[{place}]", one) for place, one in enumerate(value)]
    elif (
        hasattr(value, "__dict__")
        and not isinstance(value, Tensor | nn.Module)
        and not callable(value)
    ):
        parts = [(f"{name}.{key}", one) for key, one in vars(value).items()]
    else:
        yield name, value
        return
    for inner, one in parts:
        yield from leaves_of(one, inner, seen)
