"""Embeddings, and indexing by tensors."""

from collections.abc import Sequence
from math import prod

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .pointwise import below, where
from .reductions import total
from .registry import rule

_MOST_CLASSES = 256


def _from_start(index: Value, size: int) -> Value:
    """Makes negative indices, which count from the end, count from the start."""
    node = index.node
    if node.op == "constant" and min(node.attributes["values"]) >= 0:
        return index
    if (
        node.op == "convert"
        and index.graph[node.inputs[0]].element == "i32"
        and index.graph[node.inputs[0]].op != "input"
    ):
        return index
    return index + below(index, 0) * size


def _lookup(table: int, rows: Value, sizes: list[int], skipped: int = -1) -> Value:
    inputs, shape = [table, rows.dense(tiled=True)], [*rows.shape, *sizes]
    return rows.make("lookup", inputs, shape, columns=prod(sizes), first=0, skipped=skipped)


def row_numbers(sizes: Sequence[int], indices: dict[int, Value]) -> Value:
    """For a tensor whose indexed axes are joined into one."""
    if any(index.dtype in (torch.bool, torch.uint8) for index in indices.values()):
        raise NoRuleError("by a mask, since the result's shape would depend on the data")
    shape = torch.broadcast_shapes(*(index.shape for index in indices.values()))
    row = Value.constant(next(iter(indices.values())).graph, torch.tensor(0).expand(shape))
    for axis, index in indices.items():
        if sizes[axis] > 1:
            row = (row if row.number() == 0 else row * sizes[axis]) + _from_start(
                index, sizes[axis]
            )
    return row


def take(x: Value, indices: dict[int, Value]) -> Value:
    """Indexes some axes. The indices' broadcast shape comes first, and then the other axes."""
    for axis in indices:
        if x.strides[axis] == 0:  # Its rows are all one, and would be stored N times.
            x = x.narrow(axis, 0, 1)
    rest = [axis for axis in range(x.rank) if axis not in indices]
    rows = row_numbers(x.shape, indices)
    return _lookup(x.dense([*indices, *rest]), rows, [x.shape[axis] for axis in rest])


@rule("embedding")
def embedding(
    weight: Value, tokens: Value, padding: int, by_frequency: bool, _sparse: bool
) -> Value:
    if by_frequency:
        raise NoRuleError("with scale_grad_by_freq")
    return _lookup(weight.dense(), tokens, [weight.shape[1]], padding)


@rule("index")
def index(x: Value, listed: list[Value | None]) -> Value:
    indices = {axis: one for axis, one in enumerate(listed) if one is not None}
    y, first = take(x, indices), min(indices)
    if max(indices) - first >= len(indices):  # Indices that are apart put their axes first.
        return y
    own = y.rank - x.rank + len(indices)
    return y.permute([*range(own, own + first), *range(own), *range(own + first, y.rank)])


def indices_along(dim: int, chosen: Value, whole: list[int]) -> dict[int, Value]:
    """Those that `gather` and `scatter` mean, for each axis but the `whole` ones."""
    picked = [axis for axis in range(chosen.rank) if axis not in whole]
    for axis in whole:
        chosen = chosen.narrow(axis, 0, 1)
    shape = [chosen.shape[axis] for axis in picked]
    return {
        axis: chosen.reshape(shape)
        if axis == dim
        else Value.constant(
            chosen.graph, torch.arange(shape[place]).view([-1] + [1] * (len(shape) - 1 - place))
        )
        for place, axis in enumerate(picked)
    }


def broadcast_axes(dim: int, chosen: Value) -> list[int]:
    return [axis for axis, size in enumerate(chosen.distinct().shape) if axis != dim and size == 1]


def class_mask(x: Value, dim: int, chosen: Value) -> Value | None:
    """If each position picks one of a few classes, the one-hot mask of that.

    Losses do so for each pixel. Slabs can cut the mask, but not a table of all the pixels.
    """
    positions = [*x.shape[:dim], 1, *x.shape[dim + 1 :]]
    is_repeated = chosen.distinct().size < chosen.size or chosen.size == 1
    if list(chosen.shape) != positions or x.shape[dim] > _MOST_CLASSES or is_repeated:
        return None
    classes = torch.arange(x.shape[dim]).view([-1] + [1] * (x.rank - 1 - dim))
    return chosen.combine("equal", Value.constant(x.graph, classes))


@rule("gather")
def gather(x: Value, dim: int, chosen: Value, **_sparse: object) -> Value:
    """Along an axis that the indices are only broadcast over, whole rows are taken."""
    dim %= x.rank
    if not x.is_integer and (mask := class_mask(x, dim, chosen)):
        return total(where(mask, x, 0), dim, True).to(x.dtype)
    whole = broadcast_axes(dim, chosen)
    for axis in whole:
        x = x.narrow(axis, 0, chosen.shape[axis])
    indices = indices_along(dim, chosen, whole)
    y = take(x, indices).permute([[*indices, *whole].index(axis) for axis in range(x.rank)])
    return y.expand(chosen.shape)


@rule("one_hot")
def one_hot(x: Value, classes: int) -> Value:
    if classes < 1:
        raise NoRuleError("without a count of classes")
    return x.unsqueeze(-1).combine("equal", Value.constant(x.graph, torch.arange(classes)))


@rule("index_select")
def index_select(x: Value, dim: int, chosen: Value) -> Value:
    return take(x, {dim % x.rank: chosen.reshape([-1])}).move(0, dim)
