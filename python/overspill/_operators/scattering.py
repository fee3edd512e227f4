"""Writing at indices and under masks. Of several writes to one place, the last stands."""

from math import prod
from typing import Any

import torch

from .._errors import NoRuleError
from .._lowering.values import Operand, Value
from .indexing import broadcast_axes, class_mask, indices_along, row_numbers, take
from .pointwise import extreme, where
from .registry import rule, rules


class _Places:
    """Some rows of `x`. What is put there has the shape that `take` gives."""

    def __init__(self, x: Value, indices: dict[int, Value]) -> None:
        self._x, self._indices, self._rows = x, indices, row_numbers(x.shape, indices)
        self._rest = [axis for axis in range(x.rank) if axis not in indices]

    def _joined(self, values: Value, joining: str, widths: list[int]) -> Value:
        sizes = [self._x.shape[axis] for axis in self._indices]
        values = values.expand([*self._rows.shape, *widths])
        inputs = [one.dense(tiled=True) for one in (values, self._rows)]
        table = {"rows": prod(sizes), "columns": prod(widths), "joining": joining}
        y = values.make("put_rows", inputs, [*sizes, *widths], **table)
        return y.permute([[*self._indices, *self._rest].index(axis) for axis in range(y.rank)])

    def joined(self, values: Value, joining: str) -> Value:
        """With zeros where nothing is put."""
        values = values if joining == "last" else values.to(torch.float32)
        return self._joined(values, joining, [self._x.shape[axis] for axis in self._rest])

    def counts(self) -> Value:
        one = Value.constant(self._x.graph, torch.ones(()))
        return self._joined(one, "add", [1] * len(self._rest))

    def put(self, values: Value, reduction: str | None = None, *, with_own: bool = True) -> Value:
        """`with_own` says whether a place's present value takes part in the reduction."""
        x, values = self._x, self._x.like(values)
        if reduction in ("add", "sum") and with_own:
            return x + self.joined(values, "add")
        if reduction is None:
            new = self.joined(values, "last")
        elif reduction == "sum":
            new = self.joined(values, "add")
        elif reduction == "mean":
            sums = self.joined(values, "add") + (x if with_own else 0)
            new = sums / (self.counts() + with_own).apply("clamp", 1, torch.inf)
        elif reduction in ("amax", "amin") and not x.is_integer:
            sign = 1 if reduction == "amax" else -1
            new = self._greatest(values * sign, x * sign, with_own=with_own) * sign
        else:
            raise NoRuleError(f"with the reduction {reduction}")
        if reduction is None and x.number() == 0:
            return new
        return where(self.counts().combine("greater", 0), new, x)

    def _greatest(self, values: Value, own: Value, *, with_own: bool) -> Value:
        """Equal values share the gradient. In PyTorch, an equal `own` always takes a share."""
        top = self.joined(values.detach(), "max")
        top = extreme(top, own.detach(), greatest=True) if with_own else top
        wins, own_wins = (
            values.combine("equal", take(top, self._indices)),
            own.combine("equal", top),
        )
        slopes = self.joined(where(wins, values - values.detach(), 0), "add")
        if with_own:
            slopes += where(own_wins, own - own.detach(), 0)
        return top + slopes / (self.joined(wins, "add") + own_wins).apply("clamp", 1, torch.inf)


def scatter(
    x: Value,
    dim: int,
    chosen: Value,
    source: Operand,
    reduction: str | None = None,
    with_own: bool = True,
) -> Value:
    dim %= x.rank
    values = x.like(source)
    for axis, size in enumerate(chosen.shape if values.rank else ()):
        values = values.narrow(axis, 0, size)
    if reduction is None and (mask := class_mask(x, dim, chosen)):
        return where(mask, values, x)
    whole = [axis for axis in broadcast_axes(dim, chosen) if chosen.shape[axis] == x.shape[axis]]
    indices = indices_along(dim, chosen, whole)
    values = values.expand(chosen.shape).permute([*indices, *whole])
    return _Places(x, indices).put(values, reduction, with_own=with_own)


def _along(x: Value, dim: int, chosen: Value, source: Value, *args: Any, **kwargs: Any) -> Value:
    return _Places(x, {dim % x.rank: chosen.reshape([-1])}).put(
        source.move(dim, 0), *args, **kwargs
    )


def _under_mask(x: Value, axis: int, mask: Value, value: Value, accumulate: bool) -> Value:
    after = x.rank - axis - mask.rank
    if prod(value.shape[: max(value.rank - after, 0)]) > 1:
        raise NoRuleError("under a mask, of values that were not selected by that mask")
    value = x.like(value.reshape(value.shape[max(value.rank - after, 0) :]))
    return where(mask.reshape([*mask.shape] + [1] * after), x + value if accumulate else value, x)


@rule("index_put")
def put_at(x: Value, listed: list[Value | None], values: Value, accumulate: bool) -> Value:
    indices = {axis: one for axis, one in enumerate(listed) if one is not None}
    first = min(indices)
    if len(indices) == 1 and indices[first].dtype == torch.bool:
        return _under_mask(x, first, indices[first], values, accumulate)
    own = max(one.rank for one in indices.values())
    rank = x.rank - len(indices) + own
    values = values.reshape(([1] * rank + [*values.shape])[-rank:] if rank else [])
    if max(indices) - first < len(indices):  # Indices that lie together keep their place.
        values = values.permute(
            [*range(first, first + own), *range(first), *range(first + own, rank)]
        )
    return _Places(x, indices).put(values, "add" if accumulate else None)


@rule("max_unpool2d", "max_unpool3d")
def unpool(x: Value, places: Value, size: list[int], *_window: list[int]) -> Value:
    flat = [*x.shape[: -len(size)], -1]
    zeros = x.full([*flat[:-1], prod(size)], 0)
    return scatter(zeros, -1, places.reshape(flat), x.reshape(flat)).reshape([*flat[:-1], *size])


rules(
    index_add=lambda x, dim, chosen, source, alpha=1: _along(x, dim, chosen, source * alpha, "add"),
    index_copy=_along,
    index_reduce=lambda *args, include_self=True: _along(*args, with_own=include_self),
    scatter=lambda *args, reduce=None: scatter(*[*args, reduce]),
    scatter_add=lambda *args: scatter(*[*args, "add"]),
    scatter_reduce=lambda *args, include_self=True: scatter(*[*args, include_self]),
)
