from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)

# By the operator's name, without its overload or the mark of working in place. A rule takes the
# overload, and then its arguments with the defaults filled in and every tensor as a Value.
RULES: dict[str, Rule] = {}


def rule(*names: str, with_op: bool = False) -> Callable[[AnyRule], AnyRule]:
    """Registers a function, which gets the overload as its first argument only if `with_op`."""

    def register(function: AnyRule) -> AnyRule:
        for name in names:
            if name in RULES:
                raise ValueError(f"{name} has two rules")
            RULES[name] = function if with_op else partial(_without_op, function)
        return function

    return register


def _without_op(function: Rule, _op: object, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def rules(**table: Rule) -> None:
    for name, function in table.items():
        rule(name)(function)
