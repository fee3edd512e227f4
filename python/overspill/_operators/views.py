"""Operators that choose, arrange or join elements."""

from math import prod
from typing import Any

import torch

from .._errors import NoRuleError
from .._lowering.values import Value, strides_for
from .edges import edge_features
from .registry import rule, rules


@rule("alias", "diagonal", "expand", "narrow", "select", "slice", with_op=True)
@rule("movedim", "mT", "numpy_T", "permute", "swapaxes", "t", "transpose", with_op=True)
@rule("chunk", "split", "split_with_sizes", "squeeze", "unbind", "unsqueeze", with_op=True)
def view(op: Any, x: Value, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(arg, Value) for arg in args):
        raise NoRuleError("at a place that is a tensor")
    return x.viewed(lambda tensor: op(tensor, *args, **kwargs))


@rule("view", "reshape", "_unsafe_view", "flatten", "unflatten", with_op=True)
def reshape(op: Any, x: Value, *args: Any) -> Value:
    if isinstance(args[0], torch.dtype):
        raise NoRuleError("as another type")
    return x.reshape(op(torch.empty(x.shape, device="meta"), *args).shape)


@rule("unfold")
def unfold(x: Value, dim: int, size: int, step: int) -> Any:
    if step < size:
        raise NoRuleError("with windows that overlap")
    return x.viewed(lambda tensor: tensor.unfold(dim, size, step))


@rule("clone", "contiguous", "lift_fresh_copy", "positive", "resolve_conj", "resolve_neg")
def same(x: Value, **_layout: object) -> Value:
    return x


def convert(x: Value, dtype: torch.dtype) -> Value:
    if dtype.is_complex:
        raise NoRuleError("to complex numbers")
    if dtype == torch.bool and x.dtype != torch.bool:
        x = 1 - x.combine("equal", 0)
    return x.to(dtype)


def _widened(x: Value) -> Value:
    """In a call that has to give 32 bits, it takes a node to pass those on."""
    is_wide = x.node.fp32 or x.node.shared or x.node.op == "input"
    is_wide |= x.node.attributes.get("function") == "softmax"
    widens = x.graph.fp32 and x.dtype.is_floating_point and not is_wide
    return x.apply("affine", 1) if widens else x


@rule("to", "_to_copy", "type_as")
def to(x: Value, *args: object, **kwargs: object) -> Value:
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, Value | torch.dtype):
            return _widened(convert(x, arg.dtype if isinstance(arg, Value) else arg))
    return x


@rule("repeat")
def repeat(x: Value, counts: list[int]) -> Value:
    shape = (1,) * (len(counts) - x.rank) + x.shape
    pairs = list(zip(counts, shape, strict=True))
    spaced = x.reshape([size for own in shape for size in (1, own)])
    repeated = spaced.expand([size for pair in pairs for size in pair])
    return repeated.reshape([count * own for count, own in pairs])


@rule("repeat_interleave")
def repeat_each(x: Value, count: int | Value, dim: int | None, **_size: object) -> Value:
    if isinstance(count, Value):
        raise NoRuleError("with counts that are a tensor")
    x, axis = (x.reshape([-1]), 0) if dim is None else (x, dim % x.rank)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return x.unsqueeze(axis + 1).expand([*before, -1, count, *after]).reshape([*before, -1, *after])


@rule("cat", "concat", "concatenate")
def cat(parts: list[Value], dim: int) -> Value:
    parts = [part for part in parts if part.size > 0]
    if len(parts) == 1:
        return parts[0]
    parts = parts[0].promote(*parts)
    lead = max(
        parts, key=lambda part: (part.distinct().size == part.size, not part.node.shared, part.size)
    )
    axis, order = dim % lead.rank, lead.order()
    shape = list(lead.shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    rows = prod(shape[outer] for outer in order[: order.index(axis)])
    tensors = [part.dense(order, tiled=True) for part in parts]
    edges = edge_features(lead.graph, tensors, rows)
    if edges is not None:
        return Value.of(lead.graph, edges, shape, order)
    if lead.graph[tensors[0]].op == "repeat" and len(tensors) > 2:
        # Fusion splits the next layer at the repeat, so reuse an earlier join of the other parts.
        rest = [rows, (prod(shape) - parts[0].size) // rows]
        others = lead.graph.add("concat", tensors[1:], rest, rows=rows)
        tensors = [tensors[0], others] if others < len(lead.graph.nodes) - 1 else tensors
    return lead.make("concat", tensors, shape, order, rows=rows)


def pad(x: Value, amounts: list[int], fill: float = 0) -> Value:
    """`amounts` are before and after each axis, from the last."""
    if not any(amounts):
        return x
    if x.is_integer and fill:  # `scatter` fills integers only with 0.
        return pad(x.combine("subtract", int(fill)), amounts) + int(fill)
    starts, shape = [0] * x.rank, list(x.shape)
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        shape[-back] += before + after
        starts[-back] = max(before, 0)
        x = x.narrow(-back, max(-before, 0), x.shape[-back] + min(before, 0) + min(after, 0))
    strides = strides_for(shape, x.order())
    offset = sum(start * stride for start, stride in zip(starts, strides, strict=True))
    return x.scatter(tuple(shape), strides, strides, offset, fill)


rules(
    constant_pad_nd=pad,
    copy=lambda x, source, _blocking: _widened(convert(source, x.dtype)).expand(x.shape),
    detach=Value.detach,
    expand_as=lambda x, other: x.expand(other.shape),
    fill=lambda x, value: x.like(value).expand(x.shape),
    reshape_as=lambda x, other: x.reshape(other.shape),
    stack=lambda parts, dim: cat([part.unsqueeze(dim) for part in parts], dim),
    view_as=lambda x, other: x.reshape(other.shape),
    zero=lambda x: x.full(x.shape, 0),
)
