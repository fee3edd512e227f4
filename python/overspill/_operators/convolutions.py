"""Convolutions on one to three axes."""

from typing import Any

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .products import linear
from .registry import rule


@rule(*(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)), with_op=True)
def convolution(op: Any, x: Value, weight: Value, bias: Value | None, *options: Any) -> Value:
    if x.rank != weight.rank:
        raise NoRuleError("on a tensor that lacks the axis of the batch or of the channels")
    transposed, kernel = "transpose" in op.name(), weight.shape[2:]
    if transposed:
        stride, padding, extra, groups, dilation = options
    else:
        (stride, padding, dilation, groups), extra = options, [0]

    def by_axis(values: list[int]) -> list[int]:
        return list(values) * (len(kernel) // len(values))

    stride, dilation = by_axis(stride), by_axis(dilation)
    if isinstance(padding, str):  # If "same" needs an odd amount, the end gets the greater half.
        spans = [d * (k - 1) * (padding == "same") for d, k in zip(dilation, kernel, strict=True)]
        before, after = [span // 2 for span in spans], [span - span // 2 for span in spans]
    else:
        before = by_axis(padding)
        after = [own - more for own, more in zip(before, by_axis(extra), strict=True)]
    # As a linear layer, it takes the positions in whatever order they lie in memory.
    if not transposed and not any(before) and {groups, *kernel, *stride} == {1}:
        return linear(x.move(1, -1), weight.reshape(weight.shape[:2]), bias).move(-1, 1)
    if not weight.node.shared or (bias is not None and not bias.node.shared):
        raise NoRuleError("with weights that depend on the input")
    shape = op(
        *(torch.empty(one.shape, device="meta") for one in (x, weight)), None, *options
    ).shape
    order = [0, *range(2, x.rank), 1]
    return x.make(
        "convolution",
        [x.dense(order, tiled=True), weight.dense(order), *([bias.dense()] if bias else [])],
        shape,
        order,
        inputs=x.shape[1],
        outputs=shape[1],
        groups=groups,
        transposed=transposed,
        size=x.shape[2:],
        kernel=kernel,
        stride=stride,
        dilation=dilation,
        padding_before=before,
        padding_after=after,
    )
