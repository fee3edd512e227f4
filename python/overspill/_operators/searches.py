"""Sorting, and searches in point clouds."""

from typing import Any

import torch

from .._errors import NoRuleError
from .._lowering.graph import Json
from .._lowering.values import Value
from .edges import MOST_NEIGHBOURS
from .indexing import gather, take
from .products import matmul
from .reductions import root, total
from .registry import rule

_MOST_SUBTRACTED = 8  # Channels. Distances in more come from a product, as in PyTorch.


def _places(x: Value, k: int, dim: int, *, descending: bool) -> Value:
    if x.rank == 0:
        raise NoRuleError("of one number")
    dim %= x.rank
    order, shape = x.order([dim]), [*x.shape[:dim], k, *x.shape[dim + 1 :]]
    sizes = {"columns": x.shape[dim], "k": k, "descending": descending}
    return x.make("sort", [x.dense(order)], shape, order, element="i32", **sizes).to(torch.int64)


@rule("topk")
def top(x: Value, k: int, dim: int, largest: bool, _sorted: bool = True) -> list[Value]:
    places = _places(x, k, dim, descending=largest)
    return [gather(x, dim, places), places]


@rule("sort")
def sort(x: Value, dim: int = -1, descending: bool = False, **_stable: object) -> list[Value]:
    return top(x, x.shape[dim] if x.rank else 1, dim, descending)


@rule("kthvalue")
def kth_least(x: Value, k: int, dim: int, keepdim: bool) -> list[Value]:
    ends = [one.select(dim, -1) for one in top(x, k, dim, False)]
    return [one.unsqueeze(dim) for one in ends] if keepdim else ends


def _squared_distances(queries: Value, x: Value) -> Value:
    if x.shape[-1] <= _MOST_SUBTRACTED:
        return total((queries.unsqueeze(-2) - x.unsqueeze(-3)) ** 2, -1)
    lengths = total(queries**2, -1, True) + total(x**2, -1).unsqueeze(-2)
    return (lengths + matmul(queries, x.move(-1, -2)) * -2).apply("clamp", 0, torch.inf)


@rule("cdist")
def distances(queries: Value, x: Value, degree: float, _mode: Any) -> Value:
    if degree != 2:
        raise NoRuleError("of another order than 2")
    return root(_squared_distances(queries, x), 2)


@rule("nearest")
def nearest(
    x: Value,
    queries: Value,
    axes: list[int],
    k: int,
    skipped: int,
    result_axis: int,
    sign: float,
    power: float,
) -> list[Value]:
    x, queries = x.move(axes[0], 1), queries.move(axes[1], 1)
    clouds, points, channels = x.shape
    if k + skipped > MOST_NEIGHBOURS:
        places = _places(_squared_distances(queries, x), k + skipped, 2, descending=False)
    else:
        inputs = list(dict.fromkeys(one.dense(tiled=True) for one in (x, queries)))
        sizes: Json = {"clouds": clouds, "points": points, "channels": channels, "k": k + skipped}
        sizes |= {"first_channel": 0, "compared": channels}
        sizes |= {"queries": queries.shape[1]} if len(inputs) > 1 else {}
        shape = [clouds, queries.shape[1], k + skipped]
        places = x.make("neighbours", inputs, shape, element="i32", **sizes).to(torch.int64)
    places = places.narrow(2, skipped, k)
    own = Value.constant(x.graph, torch.arange(clouds).view(-1, 1, 1))
    squares = total((take(x, {0: own, 1: places}) - queries.unsqueeze(2)) ** 2, 3)
    values = (squares if power == 1 else root(squares, 2)) * sign
    return [values.move(2, result_axis), places.move(2, result_axis)]


@rule("farthest_points")
def farthest_points(x: Value, count: int, start: Value | None, axis: int) -> Value:
    x = x.move(axis, 2)
    inputs = [one.dense(tiled=True) for one in (x, start) if one is not None]
    sizes = {"clouds": x.shape[0], "channels": x.shape[1], "points": x.shape[2], "count": count}
    return x.make("farthest_points", inputs, [x.shape[0], count], element="i32", **sizes).to(
        torch.int64
    )


@rule("ball_query")
def ball_query(
    x: Value, centres: Value, axes: list[int], limit: float, count: int, marks_missing: bool
) -> Value:
    x, centres = x.move(axes[0], 1), centres.move(axes[1], 1)
    sizes: Json = {"clouds": x.shape[0], "points": x.shape[1], "balls": centres.shape[1]}
    sizes |= {"count": count, "limit": limit, "marks_missing": marks_missing}
    inputs, shape = [x.dense(tiled=True), centres.dense(tiled=True)], [*centres.shape[:2], count]
    return x.make("ball_query", inputs, shape, element="i32", **sizes).to(torch.int64)
