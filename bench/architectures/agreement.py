"""One tiled step through `wrap`, beside PyTorch's on the whole batch."""

import copy
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import overspill
from architectures.catalogue import Architecture

SAMPLES, TILE = 5, 2
# One ReLU or maximum that rounding tips the other way moves a gradient by up to a tenth, in PyTorch
# too. So a model that is only close must also be tight once those are replaced by smooth functions.
TIGHT, CLOSE = 1e-3, 0.2


@dataclass(frozen=True)
class Outcome:
    worst: float  # The greatest error of any tensor, relative to PyTorch's.
    worst_smoothed: float | None
    seconds: float  # Of the first step, which imports and plans.
    host_operators: list[str]

    @property
    def agrees(self) -> bool:
        tightest = self.worst if self.worst_smoothed is None else self.worst_smoothed
        return self.worst <= CLOSE and tightest <= TIGHT


@contextmanager
def smoothed() -> Iterator[None]:
    def activation(x: Tensor, *_options: Any, **_keywords: Any) -> Tensor:
        return functional.silu(x)

    def pool(
        x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *_: Any, **rest: Any
    ) -> Tensor:
        average = functional.avg_pool2d if x.dim() == 4 else functional.avg_pool3d
        return average(x, kernel_size, stride, padding, rest.get("ceil_mode", False))

    kinked = ("relu", "relu6", "leaky_relu", "prelu", "hardtanh", "hardswish")
    smooth: dict[str, Any] = dict.fromkeys(kinked, activation)
    with patch.multiple(functional, **smooth, max_pool2d=pool, max_pool3d=pool):
        yield


def without_dropout(model: nn.Module) -> nn.Module:
    for layer in model.modules():
        for name, value in vars(layer).items():
            if isinstance(value, float) and (name == "p" or "drop" in name):
                setattr(layer, name, 0.0)
    return model


def step(model: nn.Module, x: Tensor) -> dict[str, Tensor]:
    """The first output, each gradient and each running statistic."""
    output = tree_leaves(model(x))[0]
    target = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    functional.mse_loss(output, target).backward()
    found = {name: one.grad for name, one in model.named_parameters() if one.grad is not None}
    statistics = {name: one for name, one in model.named_buffers() if "running_" in name}
    return {"output": output.detach()} | found | statistics


def worst_error(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> float:
    """A tiny tensor, such as a bias's gradient before a norm, counts against a typical size."""
    if actual.keys() != expected.keys():
        return math.inf
    sizes = torch.stack([one.norm() for one in expected.values()])
    wrong = torch.stack([(actual[name] - one).norm() for name, one in expected.items()])
    return float((wrong / sizes.clamp(min=1e-2 * sizes.mean())).nan_to_num(math.inf).max())


def compare(architecture: Architecture, device: str = "cpu", slabs: int | None = None) -> Outcome:
    torch.manual_seed(0)
    model, x = without_dropout(architecture.build()).train(), architecture.batch(SAMPLES)
    wrap = partial(
        overspill.wrap, device=device, tile=None if slabs else TILE, slabs=slabs, measure=False
    )
    wrapped = wrap(copy.deepcopy(model))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the batch cannot be cut")
        began = time.perf_counter()
        ours = step(wrapped, x)
        seconds = time.perf_counter() - began
    worst, worst_smoothed = worst_error(ours, step(copy.deepcopy(model), x)), None
    plan = wrapped.plan
    if worst > TIGHT:
        with smoothed():
            worst_smoothed = worst_error(step(wrap(copy.deepcopy(model)), x), step(model, x))
    return Outcome(worst, worst_smoothed, seconds, plan["host_operators"])
