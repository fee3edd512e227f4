"""Operators that ATen lacks, so that a recording can hold them. Here is what PyTorch runs for each.

An `axis` says along which one a cloud's points lie. The channels are on the other.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._torch_internals import tree_leaves

_LIBRARY = torch.library.Library("overspill", "DEF")
_PAIRS_AT_ONCE = 1 << 22


def define(schema: str, compute: Callable[..., Any], shapes: Callable[..., Any]) -> Any:
    """`shapes` serves tensors without data."""

    def run(*args: Any) -> Any:
        is_meta = any(isinstance(one, Tensor) and one.is_meta for one in tree_leaves(args))
        return (shapes if is_meta else compute)(*args)

    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, run, "CompositeImplicitAutograd")
    return getattr(torch.ops.overspill, name).default


def _squared_lengths(x: Tensor) -> Tensor:
    """In three dimensions, it adds in the order that the kernels do."""
    squares = x * x
    if x.shape[-1] != 3:
        return squares.sum(-1)
    return squares[..., 0] + squares[..., 1] + squares[..., 2]


def _clouds(x: Tensor, queries: Tensor, axes: list[int]) -> list[Tensor]:
    return [one.movedim(axis, 1).float() for one, axis in zip((x, queries), axes, strict=True)]


def _distances(x: Tensor, queries: Tensor) -> Iterator[Tensor]:
    """Squared, for some of the queries at a time."""
    for some in queries.detach().split(max(_PAIRS_AT_ONCE // max(x.numel(), 1), 1), 1):
        yield _squared_lengths(x.detach()[:, None] - some[:, :, None])


def _farthest_points(x: Tensor, count: int, start: Tensor | None, axis: int) -> Tensor:
    x, clouds = x.detach().movedim(axis, 1).float(), torch.arange(len(x), device=x.device)
    picks = [torch.zeros_like(clouds) if start is None else start.reshape(-1).long()]
    nearest = torch.full_like(x[..., 0], torch.inf)
    for _ in range(count - 1):
        nearest = nearest.fmin(_squared_lengths(x - x[clouds, picks[-1]][:, None]))
        picks.append(nearest.argmax(1))
    return torch.stack(picks, 1)


def _ball_query(
    x: Tensor, centres: Tensor, axes: list[int], limit: float, count: int, marks_missing: bool
) -> Tensor:
    """With `marks_missing`, a ball is filled up with the number of points."""
    x, centres = _clouds(x, centres, axes)
    points, parts = x.shape[1], []
    for distances in _distances(x, centres):
        inside = torch.arange(points, device=x.device).where(distances <= limit, points)
        found = inside.topk(min(count, points), largest=False).values
        found = torch.nn.functional.pad(found, (0, count - found.shape[2]), value=points)
        if not marks_missing:
            first = found[..., :1].where(found[..., :1] < points, distances.argmin(2, True))
            found = found.where(found < points, first)
        parts.append(found)
    return torch.cat(parts, 1)


def _nearest(
    x: Tensor,
    queries: Tensor,
    axes: list[int],
    k: int,
    skipped: int,
    result_axis: int,
    sign: float,
    power: float,
) -> tuple[Tensor, Tensor]:
    """The k nearest after `skipped`: `sign` times a power of the squared distances, and places."""
    x, queries = _clouds(x, queries, axes)
    orders = (one.argsort(stable=True) for one in _distances(x, queries))
    places = torch.cat([order[..., skipped : skipped + k].clone() for order in orders], 1)
    chosen = x[torch.arange(len(x), device=x.device)[:, None, None], places]
    values = sign * (chosen - queries[:, :, None]).norm(dim=3) ** (2 * power)
    return values.movedim(2, result_axis), places.movedim(2, result_axis)


def _nearest_shapes(
    x: Tensor, queries: Tensor, axes: list[int], k: int, _skipped: int, result_axis: int, *_: float
) -> tuple[Tensor, Tensor]:
    values = x.new_empty(len(x), queries.shape[axes[1]], k).float().movedim(2, result_axis)
    return values, values.long()


def _batch_norm(x: Tensor, *others: Any) -> Tensor:
    *before, momentum, epsilon, cudnn = others
    return torch.batch_norm(x, *before, float(momentum), epsilon, cudnn)


FARTHEST_POINTS = define(
    "farthest_points(Tensor x, int count, Tensor? start, int axis) -> Tensor",
    _farthest_points,
    lambda x, count, *_: x.new_empty(len(x), count).long(),
)
BALL_QUERY = define(
    "ball_query(Tensor x, Tensor centres, int[] axes, float limit, int count, bool marks_missing)"
    " -> Tensor",
    _ball_query,
    lambda x, centres, axes, _, count, __: x.new_empty(
        len(x), centres.shape[axes[1]], count
    ).long(),
)
NEAREST = define(
    "nearest(Tensor x, Tensor queries, int[] axes, int k, int skipped, int result_axis, float sign,"
    " float power) -> (Tensor, Tensor)",
    _nearest,
    _nearest_shapes,
)
# As ATen's, but its momentum is a tensor.
BATCH_NORM = define(
    "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor?"
    " running_var, bool training, Tensor momentum, float eps, bool cudnn_enabled) -> Tensor",
    _batch_norm,
    lambda x, *_: torch.empty_like(x),
)
