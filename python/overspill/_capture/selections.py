"""Follows `x[mask] = f(y[mask])`, in which no tensor needs a shape that depends on the data."""

import weakref
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from .._torch_internals import NO_TORCH_FUNCTION, make_without_data, tree_leaves
from .places import Place

if TYPE_CHECKING:
    from .recorder import Recorder

_OPERATORS = {"invert", "rdiv", "rpow", "rsub", "rtruediv", "truediv"}  # ATen has other names.
_CASTS = {
    "bfloat16",
    "bool",
    "contiguous",
    "detach",
    "double",
    "float",
    "half",
    "int",
    "long",
    "to",
}
_CASTS |= {"full_like", "ones_like", "type", "type_as", "zeros_like"}


class _Selection(Tensor):
    """Stands for `values[mask]`."""

    values_: Tensor
    mask: Tensor
    since: int  # The calls that came before.
    place: Place

    __torch_function__ = NO_TORCH_FUNCTION

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{op} got a selection by a mask, which has no values")


@cache
def _is_elementwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, one) for one in packet.overloads()] if packet else []
    return name in _OPERATORS or any(torch.Tag.pointwise in one.tags for one in overloads)


def _spread(mask: Tensor, like: Tensor) -> Tensor:
    return mask[(..., *[None] * (like.dim() - mask.dim()))] if like.dim() > mask.dim() else mask


class Selections:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._alive = weakref.WeakValueDictionary[int, _Selection]()

    def concern(self, function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
        if self._alive and any(id(one) in self._alive for one in tree_leaves((args, kwargs))):
            return True
        return (
            function is Tensor.__getitem__
            and isinstance(args[1], Tensor)
            and args[1].dtype == torch.bool
            and args[1].shape == args[0].shape[: args[1].dim()]
            and self._recorder.varies(args[1])
        )

    def refuse_survivors(self) -> None:
        for one in self._alive.values():
            self._refuse(one)

    def follow(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        chosen = [one for one in tree_leaves((args, kwargs)) if isinstance(one, _Selection)]
        if not chosen:
            x, mask = args  # What is left out must not send a NaN back.
            is_trained = self._recorder.needs_gradient(x)
            return self._select(x.where(_spread(mask, x), 1) if is_trained else x.clone(), mask)
        first = chosen[0]
        if function is Tensor.__setitem__ and args[2] is first and self._is_by(first, args[1]):
            x, mask, _ = args
            if x.dim() == first.values_.dim():
                x.copy_(torch.where(_spread(mask, x), first.values_, x))
                return None
        if function.__name__ in _CASTS and len(chosen) == 1 and first is args[0]:
            return self._select(function(first.values_, *args[1:], **kwargs), first.mask)
        row_axes = first.values_.dim() - first.mask.dim()
        if not _is_elementwise(function.__name__.strip("_")) or not all(
            self._is_by(one, first.mask) and one.dim() == first.dim()
            if isinstance(one, _Selection)
            else not isinstance(one, Tensor) or one.dim() <= row_axes
            for one in (*args, *kwargs.values())
        ):
            self._refuse(first)
        values = [one.values_ if isinstance(one, _Selection) else one for one in args]
        return self._select(function(*values, **kwargs), first.mask)

    def _select(self, values: Tensor, mask: Tensor) -> _Selection:
        shape = (1, *values.shape[mask.dim() :])
        made: _Selection = make_without_data(
            _Selection, shape, [0] * len(shape), 0, values.dtype, False
        )
        made.values_, made.mask, made.since = values, mask, len(self._recorder.recording.calls)
        made.place = self._recorder.place()
        self._alive[id(made)] = made
        return made

    def _refuse(self, selection: _Selection) -> NoReturn:
        self._recorder.refuse_changing_shape("aten.index by a mask", selection.place)

    def _is_by(self, selection: _Selection, mask: object) -> bool:
        if not isinstance(mask, Tensor) or isinstance(mask, _Selection):
            return False
        own, other = map(self._recorder.symbol_of, (selection.mask, mask))
        return not self._is_written(own, selection.since) and self._are_equal(own, other)

    def _is_written(self, symbol: int, since: int) -> bool:
        recording = self._recorder.recording
        written = (one for call in recording.calls[since:] for one in call.written)
        return recording.memory(symbol) in map(recording.memory, written)

    def _are_equal(self, one: int, other: int) -> bool:
        """Also if the same was computed twice, as in `x[x > 0] = y[x > 0]`."""
        if one == other:
            return True
        calls = self._recorder.recording.calls
        makers = [[i for i, call in enumerate(calls) if call.results == (s,)] for s in (one, other)]
        if list(map(len, makers)) != [1, 1]:
            return False
        (early,), (late,) = sorted(makers)
        a, b = calls[early], calls[late]
        return (
            (a.op, a.text) == (b.op, b.text)
            and not a.traits.random
            and not any(self._is_written(symbol, early) for symbol in (one, other, *a.operands))
            and all(map(self._are_equal, a.operands, b.operands))
        )
