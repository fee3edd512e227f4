"""Embeddings, and indexing by tensors."""

from math import prod

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .pointwise import below, where
from .registry import rule


def _from_start(index: Value, size: int) -> Value:
    """Makes negative indices, which count from the end, count from the start."""
    node = index.node
    if node.op == "constant" and min(node.attributes["values"]) >= 0:
        return index
    if node.op == "convert" and index.graph[node.inputs[0]].op == "neighbours":
        return index
    return index + below(index, 0) * size


def _lookup(table: int, rows: Value, sizes: list[int], skipped: int = -1) -> Value:
    inputs, shape = [table, rows.dense(tiled=True)], [*rows.shape, *sizes]
    return rows.make("lookup", inputs, shape, columns=prod(sizes), first=0, skipped=skipped)


def take(x: Value, indices: dict[int, Value]) -> Value:
    """Indexes some axes. The indices' broadcast shape comes first, and then the other axes."""
    if any(index.dtype in (torch.bool, torch.uint8) for index in indices.values()):
        raise NoRuleError("by a mask, since the result's shape would depend on the data")
    shape = torch.broadcast_shapes(*(index.shape for index in indices.values()))
    row = Value.constant(x.graph, torch.tensor(0).expand(shape))
    for axis, index in indices.items():
        if x.strides[axis] == 0:  # Its rows are all one, and would be stored N times.
            x = x.narrow(axis, 0, 1)
        if x.shape[axis] > 1:
            row = (row if row.number() == 0 else row * x.shape[axis]) + _from_start(
                index, x.shape[axis]
            )
    rest = [axis for axis in range(x.rank) if axis not in indices]
    return _lookup(x.dense([*indices, *rest]), row, [x.shape[axis] for axis in rest])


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


@rule("gather")
def gather(x: Value, dim: int, chosen: Value, **_sparse: object) -> Value:
    """Along an axis that the indices are only broadcast over, whole rows are taken."""
    dim %= x.rank
    distinct = chosen.distinct()
    whole = [axis for axis in range(x.rank) if axis != dim and distinct.shape[axis] == 1]
    picked = [axis for axis in range(x.rank) if axis not in whole]
    for axis in whole:
        x = x.narrow(axis, 0, chosen.shape[axis])
    shape = [distinct.shape[axis] for axis in picked]
    indices = {
        axis: distinct.reshape(shape)
        if axis == dim
        else Value.constant(
            x.graph, torch.arange(shape[place]).view([-1] + [1] * (len(shape) - 1 - place))
        )
        for place, axis in enumerate(picked)
    }
    y = take(x, indices).permute([(picked + whole).index(axis) for axis in range(x.rank)])
    return y.expand(chosen.shape)


@rule("index_put")
def put_under_mask(x: Value, listed: list[Value | None], value: Value, accumulate: bool) -> Value:
    mask = listed[0]
    if len(listed) > 1 or mask is None or mask.dtype != torch.bool or value.rank or accumulate:
        raise NoRuleError("other than of one number under one mask")
    return where(mask.reshape([*mask.shape] + [1] * (x.rank - mask.rank)), x.like(value), x)


@rule("one_hot")
def one_hot(x: Value, classes: int) -> Value:
    if classes < 1:
        raise NoRuleError("without a count of classes")
    return x.unsqueeze(-1).combine("equal", Value.constant(x.graph, torch.arange(classes)))


@rule("index_select")
def index_select(x: Value, dim: int, chosen: Value) -> Value:
    return take(x, {dim % x.rank: chosen.reshape([-1])}).move(0, dim)
