"""Linear layers, matrix products and attention."""

from math import prod

import torch

from .._lowering.values import Value
from .dropout import dropout
from .norms import normalize
from .reductions import total
from .registry import rule
from .views import repeat_each


@rule("linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    plain_bias = bias is None or (bias.node.shared and bias.shape == weight.shape[:1])
    if weight.rank != 2 or not weight.node.shared or not plain_bias or x.is_integer:
        y = matmul(x, weight.move(0, -1))
        return y if bias is None else y + bias
    outputs, inputs = weight.shape
    weights = [one.dense() for one in (weight, bias) if one is not None]
    order, shape = x.order([-1]), [*x.shape[:-1], outputs]
    operands = [x.dense(order, tiled=True), *weights]
    return x.make("linear", operands, shape, order, inputs=inputs, outputs=outputs)


def _stored(x: Value, *, tiled: bool) -> tuple[int, bool]:
    """A dense tensor of the matrices, and whether they are stored transposed."""
    transposed = x.strides[-2] == 1 and x.strides[-1] != 1
    return (x.move(-1, -2) if transposed else x).dense(tiled=tiled), transposed


@rule("matmul", "mm", "bmm", "mv", "dot", "vdot")
def matmul(a: Value, b: Value) -> Value:
    if a.rank == 1:
        return matmul(a.unsqueeze(0), b).select(-2 if b.rank > 1 else -1, 0)
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1)).select(-1, 0)
    if a.is_integer:
        return total(a.unsqueeze(-1) * b.unsqueeze(-3), -2)
    batch = tuple(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    (m, k), n = a.shape[-2:], b.shape[-1]
    tiled = not (a.node.shared and b.node.shared)
    if tiled and b.node.shared and b.size == k * n:
        return linear(a, b.reshape([k, n]).move(0, 1)).reshape([*batch, m, n])
    if tiled and a.node.shared and a.size == m * k:
        return linear(b.move(-1, -2), a.reshape([m, k])).move(-1, -2).reshape([*batch, m, n])
    first, first_transposed = _stored(a.expand([*batch, m, k]), tiled=tiled)
    second, second_transposed = _stored(b.expand([*batch, k, n]), tiled=tiled)
    sizes = {"batch": prod(batch), "m": m, "n": n, "k": k}
    flags = {"transpose_first": first_transposed, "transpose_second": second_transposed}
    return a.make("matmul", [first, second], [*batch, m, n], **sizes, **flags)


@rule("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    probability: float,
    causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if enable_gqa:
        key, value = (repeat_each(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = matmul(query, key.move(-1, -2)) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        rows, columns = (
            Value.constant(query.graph, torch.arange(size)) for size in scores.shape[-2:]
        )
        scores += (rows.unsqueeze(1) + 1).combine("greater", columns).apply("log")
    if mask is not None:
        scores += mask.apply("log") if mask.dtype == torch.bool else mask
    return matmul(dropout(normalize("softmax", scores, [-1]), probability, True), value)


@rule("addmm", "baddbmm")
def add_product(x: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    product = matmul(a, b) * alpha
    return product if beta == 0 else product + x * beta
