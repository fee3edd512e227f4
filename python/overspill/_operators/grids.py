"""`grid_sample`, on images and on volumes."""

from itertools import product

import torch

from .._errors import NoRuleError
from .._lowering.values import Value
from .indexing import take
from .registry import rule

_BILINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2


def _position(grid: Value, size: int, padding: int, align_corners: bool) -> Value:
    """Along one axis, in pixels."""
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    position = (grid + 1) * (span / 2)
    if padding == _REFLECTION and span > 0:
        position = (position - (position / (2 * span)).apply("round").detach() * (2 * span)).apply(
            "abs"
        )
    return position + low if padding == _ZEROS else (position + low).apply("clip", 0, size - 1)


def _taps(position: Value, size: int, mode: int) -> list[tuple[Value, Value]]:
    """The pixels that a position reads, each with its weight."""
    first = position.apply("round" if mode == _NEAREST else "floor").detach()
    taps = []
    for step in (0,) if mode == _NEAREST else (0, 1):
        pixel = (first + step).apply("clamp", 0, size - 1)
        weight = pixel.combine("equal", first + step).to(torch.float32)
        if mode == _BILINEAR:
            weight *= position - first if step else 1 - (position - first)
        taps.append((pixel.to(torch.int64), weight))
    return taps


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    if mode not in (_BILINEAR, _NEAREST):
        raise NoRuleError("with bicubic weights")
    by_axis = [
        _taps(_position(grid.select(-1, -1 - axis), size, padding, align_corners), size, mode)
        for axis, size in enumerate(x.shape[2:])
    ]
    images = Value.constant(x.graph, torch.arange(x.shape[0]).view([-1] + [1] * len(by_axis)))
    result = x.full((), 0)
    for corner in product(*by_axis):
        indices, weight = {0: images}, x.full((), 1)
        for axis, (pixel, share) in enumerate(corner, 2):
            indices[axis], weight = pixel, weight * share
        result += take(x, indices) * weight.unsqueeze(-1)
    return result.move(-1, 1)
