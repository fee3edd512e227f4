"""What the rest of the package needs to know about an ATen operator."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from .._torch_internals import schema_of

_KNOWN_LIBRARIES = ("aten", "overspill", "prims")
# They read only the shape and type of their first tensor. The rest of that kind end in "_like".
_MADE_LIKE_FIRST = {"new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros"}
# They read only the shape or type of their second tensor.
_SHAPED_BY_SECOND = {"expand_as", "reshape_as", "to", "type_as", "view_as"}


@dataclass(frozen=True)
class Traits:
    name: str  # Without the overload or the mark of working in place. A user's has its library.
    title: str  # As messages give it.
    writes: bool  # To its first argument.
    random: bool
    unread: int | None  # The tensor whose values do not matter, by its place among the tensors.


@cache
def traits_of(op: Any) -> Traits:
    arguments = schema_of(op).arguments
    alias = arguments[0].alias_info if arguments else None
    writes = alias is not None and bool(alias.is_write)
    random = torch.Tag.nondeterministic_seeded in op.tags
    name = own = op.overloadpacket.__name__
    if writes:
        name = "__" + own[3:] if own.startswith("__i") else own.removesuffix("_")
    if op.namespace not in _KNOWN_LIBRARIES:
        return Traits(f"{op.namespace}.{own}", f"{op.namespace}.{own}", writes, random, None)
    unread = None
    if name in _MADE_LIKE_FIRST or name.endswith("_like"):
        unread = 0
    elif name in _SHAPED_BY_SECOND:
        unread = 1
    return Traits(name, f"{op.namespace}.{own}", writes, random, unread)


def bind(op: Any, args: Any, kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """All the arguments that can be positional, by name, and the others that were given."""
    listed = [argument for argument in schema_of(op).arguments if not argument.kwarg_only]
    named = {
        one.name: args[place] if place < len(args) else kwargs.get(one.name, one.default_value)
        for place, one in enumerate(listed)
    }
    return named, {key: value for key, value in kwargs.items() if key not in named}
