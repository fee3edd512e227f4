"""Linear maps that work along one axis at a time: resizing, averaging, mirroring and shifting.

Each map's matrix is read off PyTorch's own operator, so its corners and rounding are PyTorch's.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from .._errors import NoRuleError
from .._lowering.values import Value
from .._torch_internals import schema_of
from . import views
from .indexing import take
from .reductions import accumulated, mean
from .registry import rule

# What each argument that has a value for every axis holds for an axis that is to be left alone.
_NEUTRAL = {"output_size": 1, "scale_factors": 1.0, "kernel_size": 1, "stride": 1, "padding": 0}
_LONG_AXIS, _COMB_PERIOD = 1024, 64


def _table(matrix: Tensor) -> Tensor:
    """A sparse matrix as [rows, taps, (column, weight)], with a column of -1 for a spare tap."""
    matrix = matrix.coalesce()
    rows, columns = matrix.indices()
    taps = torch.arange(len(rows)) - torch.searchsorted(rows, rows)
    table = torch.full((len(matrix), int(taps.max()) + 1, 2), -1.0)
    table[rows, taps] = torch.stack([columns.float(), matrix.values()], 1)
    return table


def _by_combs(function: Callable[[Tensor], Tensor], size: int, period: int) -> Tensor:
    """Probes each `period`-th input at once, which is right if no output reads two of those."""
    places, entries, weights = torch.arange(size), [], []
    for teeth in torch.arange(period).split(256):
        combs = (teeth[:, None] == places % period).float()
        found = function(combs).to_sparse().coalesce()
        rows, outputs = found.indices()
        inputs = teeth[rows]
        if period < size:  # Each tooth's height then tells which one an output has read.
            heights = function(combs * (places // period))[rows, outputs] / found.values()
            inputs = (inputs + period * heights.round().long()).clamp(0, size - 1)
        entries.append(torch.stack([inputs, outputs]))
        weights.append(found.values())
    shape = size, found.shape[1]
    return torch.sparse_coo_tensor(
        torch.cat(entries, 1), torch.cat(weights), shape, check_invariants=False
    ).coalesce()


def _matrix(function: Callable[[Tensor], Tensor], size: int) -> Tensor:
    """As [inputs, outputs]. Most maps read only near inputs, so a long axis takes few probes."""
    if size > _LONG_AXIS:
        matrix = _by_combs(function, size, _COMB_PERIOD)
        row = torch.randn(1, size, generator=torch.Generator().manual_seed(0))
        if torch.allclose(torch.sparse.mm(matrix.t(), row.t()).t(), function(row), 1e-5, 1e-5):
            return matrix
    return _by_combs(function, size, size)


def along(x: Value, axis: int, function: Callable[[Tensor], Tensor]) -> Value:
    """Applies `function`, which is linear and maps each row of a matrix, along an axis."""
    axis %= x.rank
    size = x.shape[axis]
    by_input = _matrix(function, size)
    outputs = by_input.shape[1]
    if (
        outputs == size
        and torch.equal(*by_input.indices())
        and by_input.values().tolist() == [1] * size
    ):
        return x
    weights = by_input.values()
    if (
        outputs == 1
        and not x.is_integer
        and len(weights) == size
        and weights.min() == weights.max()
    ):
        return mean(x, axis, True) * (size * float(weights[0]))  # Slabs can share a sum.
    if x.is_integer and by_input.values().tolist() == [1] * outputs:  # It only picks elements.
        picked = by_input.t().coalesce().indices()[1]
        return take(x, {axis: Value.constant(x.graph, picked)}).move(0, axis)
    order = x.order()
    tables = [
        Value.constant(x.graph, _table(matrix)).dense() for matrix in (by_input.t(), by_input)
    ]
    columns = prod(x.shape[inner] for inner in order[order.index(axis) + 1 :])
    shape = [*x.shape[:axis], outputs, *x.shape[axis + 1 :]]
    inputs = [x.dense(order, tiled=True), *tables]
    return x.make("resample", inputs, shape, order, group=size, columns=columns, outputs=outputs)


_OF_ANY_RANK = ("avg_pool", "adaptive_avg_pool", "upsample_nearest", "_upsample_nearest_exact")


@rule(*(f"{kind}{axes}d" for kind in _OF_ANY_RANK for axes in (1, 2, 3)), with_op=True)
@rule("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", with_op=True)
@rule("upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", with_op=True)
def separable(op: Any, x: Value, *args: Any) -> Value:
    axes = int(op.name().split(".")[0].removesuffix("_aa")[-2])
    named = dict(zip((one.name for one in schema_of(op).arguments[1:]), args, strict=True))
    if any(value for name, value in named.items() if name.startswith(("divisor", "scales"))):
        raise NoRuleError("with a divisor or scales of its own")
    if "adaptive" in op.name() and max(named["output_size"]) == 1:
        return mean(x, range(-axes, 0), True)

    def along_only(which: int, rows: Tensor) -> Tensor:
        def alone(values: list[Any], neutral: float) -> list[Any]:
            # Always as the last axis, since antialiasing is wrong at a width of 1 in PyTorch 2.8.
            return [neutral] * (axes - 1) + [values[which % len(values)]]

        own = [
            alone(value, _NEUTRAL[name]) if value and name in _NEUTRAL else value
            for name, value in named.items()
        ]
        return op(rows.view(len(rows), 1, *alone([-1], 1)), *own).flatten(1)

    for which in range(axes):
        x = along(x, which - axes, partial(along_only, which))
    return x


@rule("pad")
def pad(x: Value, amounts: list[int], mode: str, fill: float | None) -> Value:
    if mode == "constant":
        return views.pad(x, amounts, fill or 0)
    for back in range(len(amounts) // 2):
        own = amounts[2 * back : 2 * back + 2]
        x = along(x, -1 - back, partial(torch.nn.functional.pad, pad=own, mode=mode))
    return x


@rule("flip")
def flip(x: Value, dims: list[int]) -> Value:
    for axis in dims:
        x = along(x, axis, torch.fliplr)
    return x


@rule("roll")
def roll(x: Value, shifts: list[int], dims: list[int]) -> Value:
    if not dims:
        raise NoRuleError("over all axes")
    for shift, axis in zip(shifts, dims, strict=True):
        x = along(x, axis, partial(torch.roll, shifts=shift, dims=1))
    return x


@rule("cumsum")
def cumulative_sum(x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    x = accumulated(x, dtype)
    if not x.is_integer:
        return along(x, dim, partial(torch.cumsum, dim=1))
    x = x.move(dim, -1)
    for level in range((x.shape[-1] - 1).bit_length()):  # A Hillis-Steele scan, which is exact.
        x += views.pad(x, [1 << level, -(1 << level)])
    return x.move(-1, dim)
