"""Records a custom autograd.Function as one call, which PyTorch runs with its own backward."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._errors import UnsupportedModelError
from .._threads import patched
from .own_operators import define
from .recording import Operand, with_operands
from .shapes import shapes_by_running


@dataclass
class _Use:
    function: Any
    arguments: list[Any]  # With an Operand for each tensor.
    results: Any = None  # Likewise, once it has run.


_USES: dict[str, _Use] = {}


def is_plain(argument: object) -> bool:
    """Whether its text tells it from any other."""
    if isinstance(argument, tuple | list):
        return all(map(is_plain, argument))
    return isinstance(argument, int | float | str | torch.dtype | torch.device | None)


def _numbered(items: Iterable[Any]) -> tuple[list[Any], list[Tensor]]:
    tensors = [one for one in items if isinstance(one, Tensor)]
    places = iter(range(len(tensors)))
    return [Operand(next(places)) if isinstance(one, Tensor) else one for one in items], tensors


def _apply(key: str, tensors: list[Tensor]) -> list[Tensor]:
    use = _USES[key]
    arguments = [
        tensors[one.place].clone() if isinstance(one, Operand) else one for one in use.arguments
    ]
    result = use.function.apply(*arguments)
    outline, results = _numbered(result if isinstance(result, tuple) else [result])
    use.results = outline if isinstance(result, tuple) else outline[0]
    return [one.clone() for one in results]


_FUNCTION = define(
    "function(str key, Tensor[] tensors) -> Tensor[]",
    _apply,
    lambda key, tensors: shapes_by_running(partial(_apply, key), tensors),
)


def _forward(
    function: Any, usual: Callable[..., Any], records: Callable[[], bool], *args: Any
) -> Any:
    if not records():
        return usual(*args)
    arguments, tensors = _numbered(args[function.setup_context is Function.setup_context :])
    if not all(isinstance(one, Operand) or is_plain(one) for one in arguments):
        raise UnsupportedModelError(
            f"the custom autograd.Function {function.__name__} has to run in PyTorch, but takes "
            "other arguments than tensors, numbers and text"
        )
    key = f"{function.__name__} {id(function)} {arguments}"
    use = _USES.setdefault(key, _Use(function, arguments))
    results = _FUNCTION(key, tensors)
    result = with_operands(use.results, results)
    return tuple(result) if isinstance(result, list) else result


@contextmanager
def keeping_whole(functions: Iterable[Any], records: Callable[[], bool]) -> Iterator[None]:
    """Meanwhile, while `records()`, each of these functions makes just one call."""
    with ExitStack() as patches:
        for function in functions:
            own = partial(_forward, function, function.forward, records)
            patches.enter_context(patched(function, "forward", own, static=True))
        yield
