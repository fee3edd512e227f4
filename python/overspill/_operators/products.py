"""Linear layers, matrix products and attention."""

from math import prod

import torch

from .._errors import NoRuleError
from .._lowering.values import Order, Value
from .dropout import dropout
from .norms import normalize
from .registry import rule, rules
from .views import repeat_each


def weights_of(
    weight: Value, bias: Value | None, order: Order | None = None
) -> tuple[list[int], dict[str, int]]:
    """A step's further operands, or else its fields: only named parameters let a layer fuse."""
    if not weight.step.shared or (bias is not None and not bias.step.shared):
        raise NoRuleError("with weights that depend on the input")
    given = {"weight": (weight, order)} | ({} if bias is None else {"bias": (bias, None)})
    named = {
        key: number
        for key, (value, own) in given.items()
        if (number := value.parameter(own)) is not None
    }
    if len(named) == len(given):
        return [], named
    return [value.dense(own) for value, own in given.values()], {}


@rule("linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    plain_bias = bias is None or (bias.step.shared and bias.shape == weight.shape[:1])
    if weight.rank != 2 or not weight.step.shared or not plain_bias:
        y = matmul(x, weight.move(0, -1))
        return y if bias is None else y + bias
    outputs, inputs = weight.shape
    operands, named = weights_of(weight, bias)
    order = x.order([-1])
    return x.make(
        "linear",
        [x.dense(order, tiled=True), *operands],
        [*x.shape[:-1], outputs],
        order,
        inputs=inputs,
        outputs=outputs,
        **named,
    )


def _stored(x: Value) -> tuple[int, bool]:
    """Its matrices, and whether they are transposed."""
    transposed = x.strides[-2] == 1 and x.strides[-1] != 1
    return (x.move(-1, -2) if transposed else x).dense(tiled=True), transposed


@rule("matmul", "mm", "bmm", "mv", "dot")
def matmul(a: Value, b: Value) -> Value:
    if a.rank == 1:
        return matmul(a.unsqueeze(0), b).select(-2 if b.rank > 1 else -1, 0)
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1)).select(-1, 0)
    batch = tuple(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    (m, k), n = a.shape[-2:], b.shape[-1]
    if b.step.shared and b.size == k * n:
        return linear(a, b.reshape([k, n]).move(0, 1)).reshape([*batch, m, n])
    if a.step.shared and a.size == m * k:
        return linear(b.move(-1, -2), a.reshape([m, k])).move(-1, -2).reshape([*batch, m, n])
    first, first_transposed = _stored(a.expand([*batch, m, k]))
    second, second_transposed = _stored(b.expand([*batch, k, n]))
    return a.make(
        "matmul",
        [first, second],
        [*batch, m, n],
        batch=prod(batch),
        m=m,
        n=n,
        k=k,
        transpose_first=first_transposed,
        transpose_second=second_transposed,
    )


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
            Value.constant(query.steps, torch.arange(size)) for size in scores.shape[-2:]
        )
        scores += (rows.unsqueeze(1) + 1).combine("greater", columns).apply("log")
    if mask is not None:
        scores += mask.apply("log") if mask.dtype == torch.bool else mask
    return matmul(dropout(normalize("softmax", scores, [-1]), probability, True), value)


def _add_product(x: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    product = matmul(a, b) * alpha
    return product if beta == 0 else product + x * beta


rules(addmm=_add_product, baddbmm=_add_product)
