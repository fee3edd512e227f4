"""Max pooling. Average pooling is linear, and so is in resampling.py."""

from math import prod
from typing import Any

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .reductions import greatest
from .registry import rule
from .views import cat

_CHANNELS_LAST = (0, 2, 3, 1)


def _pair(values: list[int], axes: int, neutral: int) -> tuple[int, int]:
    """For height and width. An operator on one axis works on images of one line."""
    return (values[0] if axes == 2 else neutral), values[-1]


def _block_maxima(x: Value, counts: tuple[int, ...]) -> Value:
    """The maxima of `counts` equal blocks along each of the last axes."""
    first = x.rank - len(counts)
    blocks = [
        part
        for count, size in zip(counts, x.shape[first:], strict=True)
        for part in (count, size // count)
    ]
    return greatest(
        x.reshape([*x.shape[:first], *blocks]), range(first + 1, first + len(blocks), 2)
    )


@rule("max_pool1d", "max_pool2d", with_op=True)
def max_pool(
    op: Any,
    x: Value,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Value:
    axes = 1 if "1d" in op.name() else 2
    shape = op(
        torch.empty(x.shape, device="meta"), kernel, stride, padding, dilation, ceil_mode
    ).shape
    window, strides = _pair(kernel, axes, 1), _pair(stride or kernel, axes, 1)
    if max(dilation) > 1:
        raise NoRuleError("with dilation")
    if prod(shape[-axes:]) == 1 and window[-axes:] == x.shape[-axes:] and not any(padding):
        return _block_maxima(x, (1,) * axes)
    if prod(window) > 256:
        raise NoRuleError("with a window of over 256 elements that is not the whole input")
    x = x if x.rank == axes + 2 else x.unsqueeze(1)
    x = x if axes == 2 else x.unsqueeze(2)
    result = _pair(list(shape[-axes:]), axes, 1)
    down, across = zip(x.shape[2:], result, window, strides, _pair(padding, axes, 0), strict=True)
    windows = {"images": x.shape[0], "channels": x.shape[1], "down": down, "across": across}
    inputs = [x.dense(_CHANNELS_LAST, tiled=True)]
    y = x.make("max_pool", inputs, [*x.shape[:2], *result], _CHANNELS_LAST, **windows)
    return y.reshape(shape)


@rule("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Value, counts: list[int]) -> tuple[Value, NoRuleError]:
    for axis, count in enumerate(counts, x.rank - len(counts)):
        size = x.shape[axis]
        if size % count:
            spans = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            x = cat(
                [greatest(x.narrow(axis, first, end - first), axis, True) for first, end in spans],
                axis,
            )
    return _block_maxima(x, tuple(counts)), NoRuleError("with its indices")
