"""Runs a model in PyTorch without changing its buffers or PyTorch's random state."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from .._capture.draws import DRAWS, TYPICAL
from .._capture.operators import bind, traits_of
from .._capture.snapshot import Snapshot
from .._capture.subject import Subject
from .._threads import patched
from .._torch_internals import TorchDispatchMode, outside_modes, schema_of


def distance(actual: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """The relative L2 error, over the elements that are expected to be finite."""
    wrong = size = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape:
            return math.inf
        finite = theirs.isfinite()
        wrong += float(torch.linalg.vector_norm((ours.float() - theirs).where(finite, 0))) ** 2
        size += float(torch.linalg.vector_norm(theirs.where(finite, 0).float())) ** 2
    return math.inf if math.isnan(wrong) else math.sqrt(wrong / max(size, 1e-60))


def noise(like: Tensor, seed: int) -> Tensor:
    with outside_modes():
        return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed))


def small_batch(example: Sequence[Tensor], samples: int) -> list[Tensor]:
    """Samples that differ, even if the example has just one, or is only zeros."""
    batch: list[Tensor] = []
    for x in example:
        rows = x[torch.arange(samples) % len(x)]
        if x.is_floating_point():
            rows = rows.float()
            if (
                len(x) < samples or rows.isnan().any() or (rows == rows[:1]).all()
            ) and not _is_mask(rows, batch):
                varied = rows.isfinite().all() and rows.min() < rows.max()
                rows = (
                    rows * (0.5 + noise(rows, 0).sigmoid()) if varied else noise(rows, 0).sigmoid()
                )
        batch.append(rows.contiguous())
    return batch


def _is_mask(rows: Tensor, earlier_inputs: list[Tensor]) -> bool:
    return bool(earlier_inputs and rows.any() and ((rows == 0) | (rows == 1) | rows.isinf()).all())


@dataclass(frozen=True)
class Outcome:
    output: Tensor
    gradients: dict[str, Tensor]  # Of the output's product with noise(output, 1).


@cache
def _with_generator(op: Any) -> Any:
    """The overload that does the same from a given generator, if there is one."""
    wanted = {one.name for one in schema_of(op).arguments} | {"generator"}
    overloads = [op, *(getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())]
    return next(
        (one for one in overloads if {part.name for part in schema_of(one).arguments} == wanted),
        None,
    )


class _DrawingFrom(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
            and not any(isinstance(one, torch.Generator) for one in (*args, *kwargs.values()))
            and (overload := _with_generator(op))
        ):
            return overload(*args, **kwargs | {"generator": self._generator})
        return op(*args, **kwargs)


@contextmanager
def _own_random_numbers() -> Iterator[None]:
    """Draws from a generator with a fixed seed, since all threads share the default one."""
    generator = torch.Generator().manual_seed(0)
    with (
        patched(torch, "get_rng_state", generator.get_state),
        patched(torch, "set_rng_state", generator.set_state),
        patched(torch, "manual_seed", generator.manual_seed),
        _DrawingFrom(generator),
    ):
        yield


@contextmanager
def without_traces(model: nn.Module) -> Iterator[None]:
    """What runs meanwhile changes neither the model's buffers nor PyTorch's random state."""
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with _own_random_numbers():
            yield
    finally:
        for buffer, before in saved:
            buffer.data.copy_(before)


def trial(
    subject: Subject,
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    parameters: dict[str, Tensor] | None = None,
) -> Outcome:
    before = Snapshot(subject.model)
    try:
        with without_traces(subject), torch.set_grad_enabled(bool(parameters)):
            output = function(*[x.clone() for x in inputs])
            if not parameters:
                return Outcome(output, {})
            wanted = list(parameters.values())
            if not output.requires_grad:
                return Outcome(
                    output, dict(zip(parameters, map(torch.zeros_like, wanted), strict=True))
                )
            found = torch.autograd.grad(output, wanted, noise(output, 1), materialize_grads=True)
    finally:
        before.restore(generators=False)
    return Outcome(output.detach(), dict(zip(parameters, found, strict=True)))


class WithoutDropout(TorchDispatchMode):
    """Replaces each random mask by its mean, and each other draw by a fixed number."""

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := traits_of(op).name) not in DRAWS:
            return op(*args, **(kwargs or {}))
        named, keywords = bind(op, args, kwargs or {})
        kind, scale, offset = DRAWS[name](named | keywords)
        typical = scale if kind == "trial" else TYPICAL * scale
        typical = torch.as_tensor((int(typical) if kind == "whole" else typical) + offset)
        return op(*args, **(kwargs or {})).copy_(typical)
