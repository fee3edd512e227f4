"""Random numbers. Like dropout's masks, they follow from the seed, the step and the sample."""

import math

import torch

from .._capture.draws import TYPICAL, Draw
from .._errors import NoRuleError
from .._lowering.graph import Graph, Json
from .._lowering.values import Shape, Value
from .dropout import dropout
from .pointwise import below

_LEVELS = 1 << 24  # Of a uniform number.


def random_numbers(graph: Graph, draw: Draw, shape: Shape, *, shared: bool) -> Value:
    """If they are `shared`, the whole batch has the same."""

    def uniform() -> Value:
        sizes: Json = {"elements": math.prod(shape), "shared": shared}
        return Value.of(graph, graph.add("random", [], shape, unique=True, **sizes), shape)

    def exponential() -> Value:
        return -(uniform() + 0.5 / _LEVELS).apply("clamp", 0, 1 - 1 / _LEVELS).apply("log")

    kind = draw.kind
    scale, offset = (one.detach() if isinstance(one, Value) else one for one in draw[1:])
    ones = Value.constant(graph, torch.ones(()).expand(shape))
    if kind == "trial":
        if graph.without_dropout:
            return ones * scale
        if graph.training and not shared and isinstance(scale, float):  # As stochastic depth's.
            return dropout(ones.full(shape, scale), 1 - scale, True)
        return below(uniform(), scale)
    if kind == "whole" and (isinstance(scale, Value) or scale > _LEVELS):
        raise NoRuleError("from a range of over 2^24 numbers, or up to a tensor")
    if graph.without_dropout:
        plain = ones * TYPICAL
    elif kind == "normal":  # By Box and Muller's method.
        plain = (exponential() * 2) ** 0.5 * (uniform() * math.tau).apply("cos")
    else:
        plain = exponential() if kind == "exponential" else uniform()
    scaled: Value = plain * scale
    return (scaled.to(torch.int64) if kind == "whole" else scaled).combine("add", offset)
