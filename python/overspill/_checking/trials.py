"""Runs a model in PyTorch without changing its buffers or PyTorch's random state."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._capture.subject import STATISTICS, Subject, describe_module
from .._threads import patched
from .._torch_internals import TorchDispatchMode, function_of, schema_of, tree_leaves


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
    unused: frozenset[str] = frozenset()  # The parameters that the output does not depend on.
    statistics: dict[str, Tensor] = field(default_factory=dict)  # The running ones, afterwards.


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


def trial(
    subject: Subject,
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    parameters: dict[str, Tensor] | None = None,
) -> Outcome:
    saved = [(buffer, buffer.clone()) for buffer in subject.buffers()]
    try:
        with _own_random_numbers(), torch.set_grad_enabled(bool(parameters)):
            output = function(*[x.clone() for x in inputs])
            if not parameters:
                return Outcome(output, {})
            if not output.requires_grad:
                raise ValueError("the model's output depends on no trainable parameter")
            found = torch.autograd.grad(
                output, list(parameters.values()), noise(output, 1), allow_unused=True
            )
        gradients = dict(zip(parameters, found, strict=True))
        unused = frozenset(name for name, gradient in gradients.items() if gradient is None)
        gradients |= {name: torch.zeros_like(parameters[name]) for name in unused}
        statistics = {
            name: buffer.clone()
            for name, buffer in subject.model.named_buffers(remove_duplicate=False)
            if name.endswith(STATISTICS)
        }
        return Outcome(output.detach(), gradients, unused, statistics)
    finally:
        for buffer, before in saved:
            buffer.data.copy_(before)


class WithoutDropout(TorchDispatchMode):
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
        elif function is torch.ops.aten.batch_norm.default:
            args = (*args[:5], False, *args[6:])
        return function(*args, **(kwargs or {}))


class Results(TorchFunctionMode):
    """Records where each tensor of a run was made, and its sum."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self._subject = subject
        self.sums: list[tuple[str, str]] = []

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and "empty" not in function.__name__:
            self.sums.append((self._subject.place(), repr(result.sum().item())))
        return result


class CustomFunctions:
    """Notes each autograd.Function of a run, since export cannot see its backward."""

    def __init__(self) -> None:
        self.kinds: dict[Any, None] = {}
        self.uses: dict[str, None] = {}  # Each one's name, with its module.
        self._stack: list[str] = []
        self._seen: set[Any] = set()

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
        """Attributes the autograd nodes that are new to the module that is running."""
        waiting = [leaf.grad_fn for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor)]
        while waiting:
            node = waiting.pop()
            if node is None or node in self._seen:
                continue
            self._seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                self.kinds[function_of(node)] = None
                self.uses[f"{function_of(node).__name__} in {self._stack[-1]}"] = None
