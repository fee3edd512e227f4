"""Decides, by experiment, which custom autograd.Functions PyTorch has to run itself.

The others are recorded operator by operator, and get the gradient of their forward.
"""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from .._capture.functions import Functions
from .._capture.opaque import is_plain
from .._capture.recorder import FunctionUse, TensorArgument
from .._torch_internals import tree_leaves
from .causes import true_backward
from .trials import distance, noise, without_traces

_TOLERANCE = 1e-3
# Of the inputs and of their gradients. The greater ones reach where a function saturates or clips.
_SCALES = ((1, 1), (10, 1e8))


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


class FunctionTrials:
    """With `fallback`, it adds to `opaque`. Each method says whether it has."""

    def __init__(self, model: nn.Module, opaque: set[Any], *, fallback: bool) -> None:
        self._model, self.opaque, self._fallback = model, opaque, fallback
        self._verdicts: dict[object, bool] = {}  # By the function and its plain arguments.

    def with_other_gradients(self, uses: list[FunctionUse], samples: int) -> list[FunctionUse]:
        """Those whose backward is not seen to be the gradient of their forward."""
        distinct = {
            (
                use.function,
                *(one for one in use.arguments if isinstance(one, int | float | str)),
            ): use
            for use in reversed(uses)
        }
        for key in distinct.keys() - self._verdicts.keys():
            self._verdicts[key] = _has_true_backward(self._model, distinct[key], samples)
        return [use for key, use in distinct.items() if not self._verdicts[key]]

    def note_uses(self, uses: list[FunctionUse], samples: int) -> bool:
        found = {
            use.function
            for use in (self.with_other_gradients(uses, samples) if self._fallback else ())
            if all(
                isinstance(one, Tensor | TensorArgument) or is_plain(one) for one in use.arguments
            )
        }
        return self._add(found)

    def note_failure(self, failure: Exception) -> bool:
        """A forward that cannot be recorded may need values, as one in NumPy or C++ does."""
        return self._fallback and self._add({Functions().raising(failure)} - {None})

    def _add(self, functions: set[Any]) -> bool:
        is_new = not functions <= self.opaque
        self.opaque |= functions
        return is_new
