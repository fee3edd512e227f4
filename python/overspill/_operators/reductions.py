"""Sums and extremes over axes."""

from collections.abc import Sequence
from itertools import groupby
from math import inf, prod
from typing import Any

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .pointwise import extreme, where
from .registry import rule, rules
from .views import convert

Axes = int | Sequence[int] | None


def axes_of(x: Value, dims: Axes) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [axis % x.rank for axis in listed] if x.rank else []


def reduce(op: str, x: Value, dims: Axes, keepdim: bool) -> Value:
    """`op` is "sum", "mean" or "max". Axes that lie together in memory take one node."""
    axes, order = axes_of(x, dims), x.order()
    sized = [axis for axis in order if x.shape[axis] > 1]
    for run in [list(run) for reduced, run in groupby(sized, axes.__contains__) if reduced]:
        group = prod(x.shape[axis] for axis in run)
        columns = prod(x.shape[axis] for axis in order[order.index(run[-1]) + 1 :])
        shape = [1 if axis in run else size for axis, size in enumerate(x.shape)]
        tensor = x.dense(order, tiled=op == "max")
        scale = {} if op == "max" else {"scale": 1 / group if op == "mean" else 1.0}
        x = x.make(
            "sum" if scale else "max", [tensor], shape, order, group=group, columns=columns, **scale
        )
    return (
        x if keepdim else x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])
    )


def accumulated(x: Value, dtype: torch.dtype | None) -> Value:
    """`x` in the type that PyTorch sums it in, given the `dtype` argument."""
    return convert(x, dtype or (torch.int64 if x.dtype == torch.bool else x.dtype))


@rule("sum")
def total(x: Value, dims: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return reduce("sum", accumulated(x, dtype), dims, keepdim)


@rule("mean")
def mean(x: Value, dims: Axes = None, keepdim: bool = False, **_type: object) -> Value:
    return reduce("mean", x.to(torch.float32), dims, keepdim)


def over_samples(x: Value, scale: float) -> Value:
    """The sum of every sample's `x`, which the batch then shares."""
    if x.is_integer:
        raise NoRuleError("of integers across the samples of the batch")
    order = x.order()
    return x.make("sum_samples", [x.dense(order, tiled=True)], x.shape, order) * scale


def _reversed(x: Value) -> Value:
    """Reverses the order of values. Negation alone would overflow at the least integer."""
    return -x - 1 if x.is_integer else x * -1.0


@rule("amax")
def greatest(x: Value, dims: Axes = None, keepdim: bool = False) -> Value:
    return reduce("max", x, dims, keepdim)


@rule("amin")
def least(x: Value, dims: Axes = None, keepdim: bool = False) -> Value:
    return _reversed(greatest(_reversed(x), dims, keepdim))


@rule("argmax")
def first_greatest(x: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is None:
        raise NoRuleError("over all axes")
    places = torch.arange(x.shape[dim]).view([-1] + [1] * (x.rank - 1 - dim % x.rank))
    wins = x.combine("equal", greatest(x, dim, True))
    return least(where(wins, Value.constant(x.graph, places), len(places)), dim, keepdim)


@rule("max")
def maximum(x: Value, other: Value | int | None = None, keepdim: bool = False) -> Any:
    if isinstance(other, Value):
        return extreme(x, other, greatest=True)
    values = greatest(x, other, keepdim)
    return values if other is None else (values, first_greatest(x, other, keepdim))


@rule("min")
def minimum(x: Value, other: Value | int | None = None, keepdim: bool = False) -> Any:
    if isinstance(other, Value):
        return extreme(x, other, greatest=False)
    values = least(x, other, keepdim)
    return values if other is None else (values, first_greatest(_reversed(x), other, keepdim))


@rule("var")
def variance(
    x: Value,
    dims: Axes | bool = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Value:
    if isinstance(dims, bool):
        return variance(x, None, dims, keepdim, correction)
    count = prod(x.shape[axis] for axis in axes_of(x, dims))
    squares = total((x - mean(x, dims, True)) ** 2, dims, keepdim)
    return squares / (count - (unbiased if correction is None else correction))


def root(x: Value, degree: float) -> Value:
    """A root whose gradient at zero is zero, as in PyTorch's norms."""
    zero = x.combine("equal", 0)
    return where(zero, 0, (x + zero) ** (1 / degree))


@rule("linalg_vector_norm", "norm")
def norm(
    x: Value, degree: float | None, dims: Axes = None, keepdim: bool = False, **_type: object
) -> Value:
    degree = 2 if degree is None else degree
    if degree == inf:
        return greatest(x.apply("abs"), dims, keepdim)
    if degree < 1:
        raise NoRuleError("of an order below 1")
    return root(total((x if degree == 2 else x.apply("abs")) ** degree, dims, keepdim), degree)


@rule("logsumexp")
def log_sum_exp(x: Value, dims: Axes, keepdim: bool) -> Value:
    top = greatest(x.detach(), dims, True)
    sums = total((x - top).apply("exp"), dims, keepdim)
    return sums.apply("log") + top.reshape(sums.shape)


rules(
    all=lambda x, *where: least(convert(x, torch.bool), *where).to(torch.bool),
    any=lambda x, *where: greatest(convert(x, torch.bool), *where).to(torch.bool),
    argmin=lambda x, dim, keepdim: first_greatest(_reversed(x), dim, keepdim),
    std=lambda *args, **kwargs: root(variance(*args, **kwargs), 2),
)
