"""Catches what a model does to tensors without calling an operator, while it is recorded."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch_internals import PACK_SEQUENCE, outside_modes
from .placeholder import Placeholder
from .selections import Selections

if TYPE_CHECKING:
    from .recorder import Recorder

_READERS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}
_DERIVATIVES = {torch.autograd.grad, torch.autograd.backward, Tensor.backward}
_ARGSORTS = {torch.argsort, Tensor.argsort}
_HOOKS = {Tensor.register_hook, Tensor.retain_grad}
_RESHAPERS = {
    getattr(Tensor, f"{name}_"): getattr(Tensor, name)
    for name in ("detach", "squeeze", "swapaxes", "t", "transpose", "unsqueeze")
}
_GRADIENT_SETTERS = (Tensor.requires_grad_, Tensor.requires_grad.__set__)
_SET_DATA = Tensor.data.__set__


def _asks_for_floats(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """Whether it would widen an activation of 16 bits, but does nothing to this one of 32."""
    names_type = function in (Tensor.to, Tensor.type) and any(
        one is torch.float32 for one in (*args, *kwargs.values())
    )
    return (
        (function is Tensor.float or names_type)
        and isinstance(args[0], Placeholder)
        and args[0].dtype == torch.float32
    )


class Watch(TorchFunctionMode):
    NEEDS_VALUES = (
        "needs a tensor's values in Python, as a branch on the data, item() or tolist() does. They "
        "are computed only when the whole call has been seen, so branches, shapes and axes must "
        "not depend on the data. Use torch.where, return the tensor and read it outside, or wrap "
        "only the part of the model that comes before this line, such as its backbone"
    )

    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder = recorder
        self.selections = Selections(recorder)

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if self.selections.concern(function, args, kwargs):
            return self.selections.follow(function, args, kwargs)
        if function in _ARGSORTS:  # A sort's values are dropped anyway if nothing reads them.
            return torch.sort(*args, **kwargs)[1]
        if function in _READERS:
            (values,) = recorder.values_of(args[:1], self.NEEDS_VALUES)
            with outside_modes():
                return function(values.detach(), *args[1:], **kwargs)
        if recorder.shows_widening and _asks_for_floats(function, args, kwargs):
            return args[0].to(torch.float32, copy=True)
        if function in _RESHAPERS:
            recorder.reshape_in_place(args[0], _RESHAPERS[function](*args, **kwargs))
            return args[0]
        if function in _DERIVATIVES:
            recorder.refuse(
                "takes a derivative inside the model, and training on that would need a second "
                "derivative, which Overspill does not compute; leave this model unwrapped"
            )
        if function is PACK_SEQUENCE:
            recorder.refuse(
                "packs sequences, which is not supported; pad them, and mask the results"
            )
        if function in _HOOKS and isinstance(args[0], Placeholder):
            recorder.hooks.append(recorder.place())
        elif function in _GRADIENT_SETTERS and (*args[1:], *kwargs.values(), True)[0]:
            recorder.start_gradient(args[0])
        elif function == _SET_DATA and any(isinstance(one, Placeholder) for one in args):
            return self._set_data(*args)
        return function(*args, **kwargs)

    def _set_data(self, tensor: Tensor, data: Tensor) -> None:
        """A copy does the same as the assignment, unless it would show through another tensor."""
        recorder = self._recorder
        own, new = (recorder.recording.symbols[recorder.symbol_of(one)] for one in (tensor, data))
        if own == new:  # As after `weight.data *= mask`.
            return
        if tensor.shape != data.shape or recorder.is_shared(tensor):
            recorder.refuse(
                "assigns the `data` of an input, of a tensor whose earlier data is still in use, "
                "or of another shape; compute a new tensor, as in w + (f(w) - w).detach()"
            )
        tensor.detach().copy_(data.detach())
