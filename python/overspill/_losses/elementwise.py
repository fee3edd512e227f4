from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._batches import Output, as_tensor, check_values
from .._lowering.graph import Json
from .._lowering.values import Value
from .._operators.reductions import total
from .base import NewTarget, Targets, shape_error, summed


class Elementwise:
    """A loss between each element of the output and a target of the same shape."""

    def __init__(self, terms: Callable[[Value, Value], Value], *, mean: bool) -> None:
        self._terms = terms
        self._mean = mean

    def usual_form(self, output: Output) -> None:
        return None

    def read(self, given: Any, output: Output, samples: int) -> Targets:
        target, whole = as_tensor(given, "the target"), output.shape_for(samples)
        if not target.is_floating_point():
            raise TypeError(
                f"the target must be floats of shape {whole}, but is {target.dtype} of shape "
                f"{list(target.shape)}"
            )
        if list(target.shape) != whole:
            raise shape_error(target, [whole], whole)
        check_values(output.split(target), "the target")
        scale = 1 / target.numel() if self._mean else 1.0
        inputs = [output.split(target), torch.full((samples, 1), scale)]
        return Targets(inputs=inputs, mass=target.numel() if self._mean else None)

    def lower(self, y: Value, output: Output, form: None, target: NewTarget) -> Json:
        return summed(total(self._terms(y, target(y.shape))) * target([1]))


def binary_cross_entropy(module: nn.Module) -> Callable[[Value, Value], Value]:
    def terms(logits: Value, target: Value) -> Value:
        def known(name: str) -> Value | float:
            weights = getattr(module, name)
            if weights is None:
                return 1
            sizes = zip(reversed(weights.shape), reversed(logits.shape), strict=False)
            if weights.dim() > logits.rank or any(own not in (1, size) for own, size in sizes):
                raise ValueError(
                    f"the loss's {name} is {list(weights.shape)}, but the output at a batch of 1 "
                    f"is {list(logits.shape)}"
                )
            return Value.constant(logits.graph, weights.cpu())

        missed = target * known("pos_weight") * (-logits).apply("softplus")
        return (missed + (1 - target) * logits.apply("softplus")) * known("weight")

    return terms
