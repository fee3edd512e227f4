"""Finds out, by experiment, why a check of a model has failed. No cause is named on suspicion."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import Mock

import torch
from torch import Tensor
from torch.autograd import Function

from .._capture.places import Place
from .._capture.subject import Subject
from .._errors import UNKNOWN_CAUSE
from .._threads import patched
from .._torch_internals import (
    backward_hooks_of,
    preserving_draws,
    tree_leaves,
    without_backward_hooks,
)

# While it is entered, the eager model runs without one thing that a recording drops.
Removal = Callable[[], AbstractContextManager[Any]]


@contextmanager
def true_backward(function: Any, note: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Gives a custom function the gradient of its forward, as the runtime does."""
    forward, setup = function.forward, function.setup_context
    takes_context = setup is Function.setup_context

    def keep(context: Any, inputs: Sequence[Any]) -> None:
        note()
        context.kept_inputs = [x.clone() if isinstance(x, Tensor) else x for x in inputs]

    def own_forward(context: Any, *inputs: Any) -> Any:
        keep(context, inputs)
        return forward(context, *inputs)

    def own_setup(context: Any, inputs: Any, output: Any) -> None:
        keep(context, inputs)
        setup(context, inputs, output)

    def backward(context: Any, *gradients: Tensor) -> Any:
        given = list(zip(context.kept_inputs, context.needs_input_grad, strict=False))
        wanted = [x.requires_grad_() for x, needed in given if needed]
        with torch.enable_grad():
            inputs = [x.clone() if needed else x for x, needed in given]
            results = tree_leaves(forward(Mock(), *inputs) if takes_context else forward(*inputs))
            total = sum(
                (x * gradient).sum()
                for x, gradient in zip(results, gradients, strict=True)
                if gradient is not None
            )
            total = total + sum(0 * x.sum() for x in wanted)
        found = iter(torch.autograd.grad(total, wanted))
        return tuple(next(found) if needed else None for _, needed in given)

    name, own = ("forward", own_forward) if takes_context else ("setup_context", own_setup)
    with (
        patched(function, name, own, static=True),
        patched(function, "backward", backward, static=True),
    ):
        yield


def _skipping_hooks(skips: Callable[[], object]) -> AbstractContextManager[None]:
    usual = Tensor.register_hook
    return patched(
        Tensor, "register_hook", lambda x, hook: usual(x, (lambda _: None) if skips() else hook)
    )


def _suspects(
    subject: Subject, functions: Sequence[Any], run: Callable[[], object]
) -> dict[str, Removal]:
    """What the model does that a recording drops: a message for each, and a way to remove it."""
    suspects: dict[str, Removal] = {}

    def note(sentence: str, removal: Callable[[Callable[[], bool]], Any]) -> None:
        place = subject.place()
        suspects[sentence.format(place)] = partial(removal, lambda: subject.place() == place)

    def note_function(function: Any) -> None:
        removal = partial(true_backward, function)
        if all(getattr(known, "args", None) != removal.args for known in suspects.values()):
            name = f"{function.__name__} in {subject.place()}"
            suspects[f"the trainer drops the backward of the custom autograd.Function {name}"] = (
                removal
            )

    redraws = (
        "the checkpoint in {} has preserve_rng_state=False, so PyTorch's backward draws other "
        "random numbers than its forward did; leave that option out"
    )
    with ExitStack() as watches:
        hooks = partial(note, "the trainer drops a gradient hook in {}", _skipping_hooks)
        watches.enter_context(_skipping_hooks(hooks))
        watches.enter_context(preserving_draws(partial(note, redraws, preserving_draws)))
        for function in functions:
            watches.enter_context(true_backward(function, partial(note_function, function)))
        run()
    for name, module in subject.model.named_modules():
        if backward_hooks_of(module):
            sentence = (
                f"the trainer drops the backward hook of {Place(name, type(module).__name__)}"
            )
            suspects[sentence] = partial(without_backward_hooks, module)
    return suspects


def why_gradients_differ(
    subject: Subject, functions: Sequence[Any], agrees: Callable[[], bool]
) -> str:
    """Names each suspect that alone makes `agrees`, a comparison with the trace, fail."""

    def agrees_with_only(kept: str | None) -> bool:
        with ExitStack() as removals:
            for sentence, removal in suspects.items():
                if sentence != kept:
                    removals.enter_context(removal())
            return agrees()

    with suppress(Exception):  # The experiments run the user's code in ways that it may not allow.
        suspects = _suspects(subject, functions, agrees)
        if agrees_with_only(None):
            return "; ".join(one for one in suspects if not agrees_with_only(one)) or UNKNOWN_CAUSE
    return UNKNOWN_CAUSE
