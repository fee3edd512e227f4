"""Convolutions and max pooling, on one or two axes."""

from math import prod
from typing import Any

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .products import linear, weights_of
from .reductions import greatest
from .registry import rule
from .views import cat, pad

Pair = tuple[int, int]

_CHANNELS_LAST = (0, 2, 3, 1)


def _pair(values: list[int], axes: int, neutral: int) -> Pair:
    """For height and width. An operator on one axis works on images of one line."""
    return (values[0] if axes == 2 else neutral), values[-1]


def _as_images(x: Value, axes: int) -> Value:
    if x.rank != axes + 2:
        raise NoRuleError("on a tensor that lacks the axis of the batch or of the channels")
    return x if axes == 2 else x.unsqueeze(2)


def _slides(*pairs: tuple[int, ...]) -> dict[str, list[int]]:
    """From the input's and output's sizes, the kernel, the stride and the padding."""
    return {"down": [pair[0] for pair in pairs], "across": [pair[1] for pair in pairs]}


def _convolve(
    x: Value, weight: Value, bias: Value | None, stride: Pair, padding: Pair, groups: int
) -> Value:
    images, inputs, *sizes = x.shape
    outputs, kernel = weight.shape[0], weight.shape[2:]
    result = tuple((sizes[i] + 2 * padding[i] - kernel[i]) // stride[i] + 1 for i in (0, 1))
    shape = [images, outputs, *result]
    slides = _slides(tuple(sizes), result, kernel, stride, padding)
    if groups == inputs == outputs > 1 and weight.step.shared:
        operands = [x.dense(_CHANNELS_LAST, tiled=True), weight.dense((1, 2, 3, 0))]
        y = x.make("depthwise", operands, shape, _CHANNELS_LAST, channels=inputs, **slides)
        return y if bias is None else y + bias.reshape([-1, 1, 1])
    if groups > 1:
        return cat(
            [_convolve(*part, stride, padding, 1) for part in _by_group(x, weight, bias, groups)], 1
        )
    if kernel == stride == (1, 1) and padding == (0, 0):
        return linear(x.move(1, -1), weight.reshape([outputs, inputs]), bias).move(-1, 1)
    operands, named = weights_of(weight, bias, _CHANNELS_LAST)
    return x.make(
        "convolution",
        [x.dense(_CHANNELS_LAST, tiled=True), *operands],
        shape,
        _CHANNELS_LAST,
        inputs=inputs,
        outputs=outputs,
        **slides,
        **named,
    )


def _by_group(
    x: Value, weight: Value, bias: Value | None, groups: int
) -> list[tuple[Value, Value, Value | None]]:
    def share(value: Value, axis: int, group: int) -> Value:
        size = value.shape[axis] // groups
        return value.narrow(axis, group * size, size)

    return [
        (share(x, 1, group), share(weight, 0, group), bias and share(bias, 0, group))
        for group in range(groups)
    ]


def _dilated(x: Value, weight: Value, bias: Value | None, dilation: Pair, groups: int) -> Value:
    """Without stride or padding. The pixels that a window can reach make an image of their own."""
    images, channels, height, width = x.shape
    down, across = dilation
    x = pad(x, [0, -width % across, 0, -height % down])
    split = x.reshape([images, channels, -1, down, x.shape[3] // across, across]).permute(
        [0, 3, 5, 2, 4, 1]
    )
    phases = split.reshape([-1, *split.shape[3:]]).move(-1, 1)
    y = _convolve(phases, weight, bias, (1, 1), (0, 0), groups).move(1, -1)
    joined = y.reshape([images, down, across, *y.shape[1:]]).permute([0, 3, 1, 4, 2, 5])
    y = joined.reshape([images, y.shape[1] * down, y.shape[2] * across, -1]).move(-1, 1)
    y = y.narrow(2, 0, height - down * (weight.shape[2] - 1))
    return y.narrow(3, 0, width - across * (weight.shape[3] - 1))


@rule("conv1d", "conv2d")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
) -> Value:
    axes = weight.rank - 2
    x, weight = _as_images(x, axes), _as_images(weight, axes)
    steps, gaps = _pair(stride, axes, 1), _pair(dilation, axes, 1)
    if isinstance(padding, str):
        spans = [gaps[i] * (weight.shape[2 + i] - 1) * (padding == "same") for i in (0, 1)]
        x = pad(x, [0, spans[1] % 2, 0, spans[0] % 2])
        padding = [span // 2 for span in spans[-axes:]]
    margins = _pair(padding, axes, 0)
    if gaps == (1, 1):
        y = _convolve(x, weight, bias, steps, margins, groups)
    else:
        y = _dilated(pad(x, [margins[1]] * 2 + [margins[0]] * 2), weight, bias, gaps, groups)
        y = y.narrow(2, 0, y.shape[2], steps[0]).narrow(3, 0, y.shape[3], steps[1])
    return y if axes == 2 else y.select(2, 0)


@rule("conv_transpose1d", "conv_transpose2d")
def transposed_convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    extra: list[int],
    groups: int,
    dilation: list[int],
) -> Value:
    if groups > 1:
        parts = _by_group(x, weight, bias, groups)
        return cat(
            [transposed_convolution(*part, stride, padding, extra, 1, dilation) for part in parts],
            1,
        )
    if max(dilation) > 1 or not weight.step.shared:
        raise NoRuleError("with dilation, or with weights that depend on the input")
    axes = weight.rank - 2
    x, weight = _as_images(x, axes), _as_images(weight, axes)
    steps, margins, more = _pair(stride, axes, 1), _pair(padding, axes, 0), _pair(extra, axes, 0)
    sizes, kernel = x.shape[2:], weight.shape[2:]
    result = tuple((sizes[i] - 1) * steps[i] - 2 * margins[i] + kernel[i] + more[i] for i in (0, 1))
    operands = [x.dense(_CHANNELS_LAST, tiled=True), weight.dense(_CHANNELS_LAST)]
    y = x.make(
        "convolution",
        operands + ([] if bias is None else [bias.dense()]),
        [x.shape[0], weight.shape[1], *result],
        _CHANNELS_LAST,
        transposed=True,
        inputs=weight.shape[1],
        outputs=weight.shape[0],
        **_slides(result, sizes, kernel, steps, margins),
    )
    return y if axes == 2 else y.select(2, 0)


def _block_maxima(x: Value, counts: tuple[int, ...]) -> Value:
    """Of `counts` equal blocks along each of the last axes."""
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
    window, steps = _pair(kernel, axes, 1), _pair(stride or kernel, axes, 1)
    if max(dilation) > 1:
        raise NoRuleError("with dilation")
    if prod(shape[-axes:]) == 1 and window[-axes:] == x.shape[-axes:] and not any(padding):
        return _block_maxima(x, (1,) * axes)
    if prod(window) > 256:
        raise NoRuleError("with a window of over 256 elements that is not the whole input")
    x = _as_images(x if x.rank == axes + 2 else x.unsqueeze(1), axes)
    result = _pair(list(shape[-axes:]), axes, 1)
    y = x.make(
        "max_pool",
        [x.dense(_CHANNELS_LAST, tiled=True)],
        [*x.shape[:2], *result],
        _CHANNELS_LAST,
        channels=x.shape[1],
        **_slides(x.shape[2:], result, window, steps, _pair(padding, axes, 0)),
    )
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
