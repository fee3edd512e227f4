"""Runs of a model in PyTorch that leave no mark on it, or on PyTorch's random numbers."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ._subject import Subject, describe_module


def noise(like: Tensor, seed: int) -> Tensor:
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


def trial(
    subject: Subject,
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    parameters: dict[str, Tensor] | None = None,
) -> Outcome:
    saved = [(buffer, buffer.clone()) for buffer in subject.buffers()]
    try:
        with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(bool(parameters)):
            torch.default_generator.manual_seed(0)
            output = function(*[x.clone() for x in inputs])
            if not parameters:
                return Outcome(output, {})
            if not output.requires_grad:
                raise ValueError("the model's output depends on no trainable parameter")
            slopes = torch.autograd.grad(
                output,
                list(parameters.values()),
                noise(output, 1),
                allow_unused=True,
                materialize_grads=True,
            )
            return Outcome(output.detach(), dict(zip(parameters, slopes, strict=True)))
    finally:
        for buffer, before in saved:
            buffer.data.copy_(before)


class Steady(TorchDispatchMode):
    """Replaces each random mask by its mean, so that dropout changes nothing."""

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in (torch.ops.aten.bernoulli_.float, torch.ops.aten.bernoulli.p):
            mask = args[0] if op is torch.ops.aten.bernoulli_.float else torch.empty_like(args[0])
            return mask.fill_(args[1] if len(args) > 1 else 0.5)
        return op(*args, **(kwargs or {}))


class RunningStatistics(TorchFunctionMode):
    """Keeps BatchNorm from joining samples, and leaves all else in training mode."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.batch_norm:
            kwargs = kwargs | {"training": False}
        return function(*args, **(kwargs or {}))


def _foreign_random_state() -> object:
    _, keys, place, *_ = np.random.get_state()
    return random.getstate(), keys.tobytes(), place


class Watch:
    """Notes the modules that do what export cannot see."""

    def __init__(self) -> None:
        self.random: dict[str, None] = {}  # They draw from NumPy's or Python's random numbers.
        self.functions: dict[str, None] = {}  # Each custom autograd.Function, with its module.
        self._stack: list[str] = []
        self._seen: set[Any] = set()
        self._state = _foreign_random_state()

    @contextmanager
    def over(self, subject: Subject) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, module in subject.model.named_modules():
                place = describe_module(name, type(module).__name__)
                hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, place)))
                hooks.enter_context(module.register_forward_hook(self._leave))
            yield
        self._seen.clear()

    def _enter(self, place: str, _module: object, inputs: Any) -> None:
        if self._stack:
            self._look(inputs)
        self._stack.append(place)

    def _leave(self, _module: object, _inputs: Any, output: Any) -> None:
        self._look(output)
        self._stack.pop()

    def _look(self, tensors: Any) -> None:
        """All that is new since the last look was done by the module on top of the stack."""
        if (state := _foreign_random_state()) != self._state:
            self._state, self.random[self._stack[-1]] = state, None
        waiting = [leaf.grad_fn for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor)]
        while waiting:
            node = waiting.pop()
            if node is None or node in self._seen:
                continue
            self._seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                self.functions[
                    f"{type(node).__name__.removesuffix('Backward')} in {self._stack[-1]}"
                ] = None
