"""Softmax and the normalising layers."""

from collections.abc import Sequence
from math import prod

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .registry import rule

# From so many elements on, launches for each image cost less than moving its channels first.
_LEAST_IMAGE = 1 << 16


def normalize(function: str, x: Value, axes: Sequence[int], epsilon: float = 0) -> Value:
    order = x.order(axes)
    columns = prod(x.shape[axis] for axis in axes)
    rows = {"function": function, "columns": columns, "epsilon": epsilon}
    return x.make("normalize_rows", [x.dense(order)], x.shape, order, **rows)


def _scale_and_shift(
    x: Value, weight: Value | None, bias: Value | None, shape: Sequence[int]
) -> Value:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@rule("layer_norm")
def layer_norm(
    x: Value,
    shape: list[int],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    _cudnn: bool,
) -> Value:
    standard = normalize("standardize", x, range(x.rank - len(shape), x.rank), epsilon)
    return _scale_and_shift(standard, weight, bias, shape)


@rule("group_norm")
def group_norm(
    x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float, _cudnn: bool
) -> Value:
    channels, rows = x.shape[1], prod(x.shape[2:])
    if x.node.shared or x.strides[1] != 1 or rows * channels < _LEAST_IMAGE:
        standard = normalize("standardize", x.reshape([x.shape[0], groups, -1]), [2], epsilon)
        return _scale_and_shift(standard.reshape(x.shape), weight, bias, [-1] + [1] * (x.rank - 2))
    order = [0, *range(2, x.rank), 1]
    inputs = [x.dense(order)]
    if groups == channels and weight and bias and weight.node.shared and bias.node.shared:
        inputs, weight, bias = [*inputs, weight.dense(), bias.dense()], None, None
    sizes = {"rows": rows, "channels": channels, "group": channels // groups, "epsilon": epsilon}
    standard = x.make("instance_norm", inputs, x.shape, order, **sizes)
    return _scale_and_shift(standard, weight, bias, [-1] + [1] * (x.rank - 2))


@rule("instance_norm")
def instance_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    _variance: Value | None,
    _measures: bool,
    _momentum: float,
    epsilon: float,
    cudnn: bool,
) -> Value:
    if mean is not None:
        raise NoRuleError("with running statistics")
    return group_norm(x, x.shape[1], weight, bias, epsilon, cudnn)


@rule("batch_norm")
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    measures: bool,
    momentum: Value | float,
    epsilon: float,
    _cudnn: bool,
) -> Value:
    if mean is None and x.node.shared:  # As a layer standardises its weights.
        standard = normalize("standardize", x, [0, *range(2, x.rank)], epsilon)
        return _scale_and_shift(standard, weight, bias, [-1] + [1] * (x.rank - 2))
    if mean is None or variance is None or (measures and not x.graph.training):
        raise NoRuleError("without running statistics in evaluation")
    channels = x.shape[1]

    def stored(value: Value | None, default: float = 0) -> int:
        if value is None:
            return Value.constant(x.graph, torch.full([channels], default)).tensor
        if x.graph[value.dense()].op != "parameter":
            raise NoRuleError("with weights or statistics that are computed")
        return value.tensor

    order = x.order([1])
    state = stored(weight, 1.0), stored(bias, 0.0), stored(mean), stored(variance)
    inputs = [x.dense(order, tiled=True), *state]
    if isinstance(momentum, Value):
        inputs, momentum = [*inputs, momentum.dense()], 0.0
    norm = {"channels": channels, "epsilon": epsilon, "momentum": momentum, "measured": measures}
    return x.make("batch_norm", inputs, x.shape, order, unique=True, **norm)


rule("softmax", "_softmax")(lambda x, dim, _type: normalize("softmax", x, [dim]))
rule("log_softmax", "_log_softmax")(lambda x, dim, _type: normalize("log_softmax", x, [dim]))
