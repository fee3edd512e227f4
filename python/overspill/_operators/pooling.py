"""Max pooling. Average pooling is linear, and so is in resampling.py."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import NoRuleError
from .._lowering.graph import Json
from .._lowering.values import Value
from .indexing import gather, take
from .reductions import greatest
from .registry import rule
from .views import cat

_CHANNELS_LAST = (0, 2, 3, 1)
_MOST_TAPS = 256


class _Slide(NamedTuple):
    input: int
    output: int
    size: int = 1
    stride: int = 1
    padding: int = 0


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


def _pool(x: Value, down: _Slide, across: _Slide, *, with_places: bool) -> list[Value]:
    """On [images, channels, height, width]. Places count through an image."""
    if down.size * across.size > _MOST_TAPS:
        raise NoRuleError(
            f"with a window of over {_MOST_TAPS} elements that is not the whole input"
        )
    windows: Json = {"images": x.shape[0], "channels": x.shape[1], "down": down, "across": across}
    inputs, shape = (
        [x.dense(_CHANNELS_LAST, tiled=True)],
        [*x.shape[:2], down.output, across.output],
    )
    y = x.make("max_pool", inputs, shape, _CHANNELS_LAST, **windows)
    if not with_places:
        return [y]

    def places(rows: Tensor, columns: Tensor) -> Value:
        return Value.constant(x.graph, rows[:, None] * across.input + columns)

    taps = x.make("max_pool_taps", inputs, shape, _CHANNELS_LAST, element="i32", **windows)
    offsets = places(torch.arange(down.size), torch.arange(across.size)).reshape([-1])
    corners = places(
        *(torch.arange(one.output) * one.stride - one.padding for one in (down, across))
    )
    return [y, take(offsets, {0: taps.to(torch.int64).move(1, 3)}).move(3, 1) + corners]


def _pool_volumes(x: Value, slides: list[_Slide], *, with_places: bool) -> list[Value]:
    """Within each slice and then across them, so that the first of equal elements still wins."""
    deep, down, across = slides
    volumes, channels, pixels = *x.shape[:2], down.output * across.output
    slices = x.move(2, 1).reshape([-1, channels, down.input, across.input])
    within = [
        one.reshape([volumes, deep.input, channels, pixels]).move(1, 2)
        for one in _pool(slices, down, across, with_places=with_places)
    ]
    if deep == _Slide(deep.input, deep.input):
        along = [
            within[0],
            Value.constant(x.graph, torch.arange(deep.input * pixels).view(-1, pixels)),
        ]
    else:
        along = _pool(within[0], deep, _Slide(pixels, pixels), with_places=with_places)
    if not with_places:
        return along[:1]
    starts = Value.constant(x.graph, torch.arange(deep.input)[:, None] * down.input * across.input)
    flat = [volumes, channels, -1]
    chosen = along[1].expand(along[0].shape).reshape(flat)
    return [along[0], gather((within[1] + starts).reshape(flat), 2, chosen)]


@rule(
    *(f"max_pool{axes}{kind}" for axes in (1, 2, 3) for kind in ("d", "d_with_indices")),
    with_op=True,
)
def max_pool(
    op: Any,
    x: Value,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Any:
    if max(dilation) > 1:
        raise NoRuleError("with dilation")
    axes, with_places = int(op.name().partition("max_pool")[2][0]), "indices" in op.name()
    result = op(torch.empty(x.shape, device="meta"), kernel, stride, padding, dilation, ceil_mode)
    shape = (result[0] if with_places else result).shape
    lists = (list(one) * (axes // len(one)) for one in (kernel, stride or kernel, padding))
    slides = [_Slide(*one) for one in zip(x.shape[-axes:], shape[-axes:], *lists, strict=True)]
    if not with_places and all(
        one[:3] == (one.size, 1, one.input) and not one.padding for one in slides
    ):
        return _block_maxima(x, (1,) * axes)
    x = x if x.rank == axes + 2 else x.unsqueeze(1)
    if axes == 3:
        results = _pool_volumes(x, slides, with_places=with_places)
    elif axes == 2:
        results = _pool(x, *slides, with_places=with_places)
    else:
        results = _pool(x.unsqueeze(2), _Slide(1, 1), slides[0], with_places=with_places)
    results = [one.reshape(shape) for one in results]
    return results if with_places else results[0]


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
