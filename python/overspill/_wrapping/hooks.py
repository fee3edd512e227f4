"""Refuses a model whose backward pass would have run the user's Python code."""

from collections.abc import Container, Iterator
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from .._capture.places import Place
from .._capture.recorder import FunctionUse, Recorder, TensorArgument
from .._checking.causes import true_backward
from .._checking.trials import distance, noise, without_traces
from .._errors import UnsupportedModelError
from .._torch_internals import backward_hooks_of, tree_leaves

_TOLERANCE = 1e-3
# Of the inputs and of their gradients. The greater ones reach where a function saturates or clips.
_SCALES = ((1, 1), (10, 1e8))


def refuse_module_hooks(model: nn.Module) -> None:
    """The model's own hooks are the wrapper's, and do run."""
    for name, module in model.named_modules():
        for hook in backward_hooks_of(module) if module is not model else ():
            code = getattr(hook, "__code__", None)
            line = f"{code.co_filename}:{code.co_firstlineno}" if code else ""
            raise UnsupportedModelError(
                f"the backward hook of {Place(name, type(module).__name__, line)} would be "
                "skipped. Hook a parameter or an output instead, or wrap the layers before and "
                "after that module separately"
            )


def skipped(where: str) -> str:
    return (
        f"the gradient hook or retain_grad() {where} would be skipped. Hook a parameter or the "
        "last output instead, or wrap the layers before and after that tensor separately"
    )


def refuse_tensor_hooks(recorder: Recorder, held: Container[int]) -> None:
    for place in recorder.hooks:
        raise UnsupportedModelError(skipped(f"in {place}"))
    for place in (place for symbol, place in recorder.leaves.items() if symbol in held):
        raise UnsupportedModelError(
            f"the tensor that {place} makes require a gradient would get none; pass it to the "
            "wrapped model as an input"
        )


def _examples(use: FunctionUse, samples: int, scale: float) -> Iterator[Any]:
    for seed, argument in enumerate(use.arguments):
        if not isinstance(argument, TensorArgument):
            yield argument
            continue
        tensor = argument.geometry.zeros()
        tensor = tensor[:2] if tensor.shape[:1] == (samples,) else tensor
        if tensor.is_floating_point():
            tensor = (noise(tensor, seed) * scale).to(tensor.dtype)
        yield tensor.clone().requires_grad_(argument.needs_gradient)


def _gradients(
    use: FunctionUse, samples: int, scales: tuple[float, float], *, true: bool
) -> list[Tensor]:
    arguments = list(_examples(use, samples, scales[0]))
    wanted = [x for x in arguments if isinstance(x, Tensor) and x.requires_grad]
    with true_backward(use.function) if true else nullcontext():
        copies = [x.clone() if type(x) is Tensor else x for x in arguments]
        results = [
            one for one in tree_leaves(use.function.apply(*copies)) if getattr(one, "grad_fn", None)
        ]
        slopes = [
            (noise(one, 99) * min(scales[1], torch.finfo(one.dtype).max ** 0.5)).to(one.dtype)
            for one in results
        ]
        return list(torch.autograd.grad(results, wanted, slopes, materialize_grads=True))


def _has_true_backward(model: nn.Module, use: FunctionUse, samples: int) -> bool:
    with suppress(Exception), torch.enable_grad():  # It may not take such inputs.
        for scale in _SCALES:
            found = []
            for true in (False, True):
                with without_traces(model):
                    found.append(_gradients(use, samples, scale, true=true))
            if any(distance([own], [true]) > _TOLERANCE for own, true in zip(*found, strict=True)):
                return False
        return True
    return False


def refuse_other_gradients(
    model: nn.Module, uses: list[FunctionUse], samples: int, passed: set[object]
) -> None:
    """A custom function gets the gradient of its forward, so its own must be that one.

    `passed` has the functions that have been tried, each with its plain arguments.
    """
    distinct = {
        (use.function, *(one for one in use.arguments if isinstance(one, int | float | str))): use
        for use in reversed(uses)
    }
    for key, use in distinct.items():
        if key not in passed and not _has_true_backward(model, use, samples):
            raise UnsupportedModelError(
                f"the backward of the custom autograd.Function {use.function.__name__} in "
                f"{use.place} would be skipped, and is not seen to be the gradient of its forward. "
                "Write it with detach(), as in x + (f(x) - x).detach(), or call it between two "
                "wrapped models"
            )
        passed.add(key)
