"""The tensors that a model sees while it is recorded."""

from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedModelError
from .._torch_internals import NO_TORCH_FUNCTION, exchange, make_without_data, tree_leaves
from .recording import Geometry


class Placeholder(Tensor):
    """A tensor on the CPU that has a shape and a type, and no values."""

    symbol: int
    recording: object  # The one that knows the symbol.
    place: object = "the model's inputs"  # Where it was made.
    __torch_function__ = NO_TORCH_FUNCTION

    @staticmethod
    def of(geometry: Geometry, *, requires_grad: bool = False) -> "Placeholder":
        made: Placeholder = make_without_data(Placeholder, *geometry, requires_grad)
        made.recording = None
        return made

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = next(one for one in tree_leaves((args, kwargs)) if isinstance(one, Placeholder))
        raise UnsupportedModelError(
            f"{op} got a tensor from {own.place} that has no values. A wrapped model's tensors get "
            "theirs when its call returns. Those that it stores in a trial call or under a Trainer "
            "never do; return the tensor from the model instead"
        )

    def __repr__(self, **_options: object) -> str:
        return f"tensor(not computed yet, size={tuple(self.shape)}, dtype={self.dtype})"

    def become(self, tensor: Tensor) -> None:
        """Turns this object, wherever it is held, into a plain tensor with those values."""
        with torch.enable_grad():
            exchange(self, tensor.view_as(tensor) if tensor.requires_grad else tensor.detach())
        del self.symbol, self.recording, self.place


def doubled(tensor: Tensor) -> Placeholder:
    """A placeholder for a batch of twice as many samples, which lies in memory the same way."""
    shape, strides, _, dtype = Geometry.of(tensor)
    strides = tuple(2 * one if one > strides[0] else one for one in strides)
    geometry = Geometry((2 * shape[0], *shape[1:]), strides, 0, dtype)
    return Placeholder.of(geometry, requires_grad=tensor.requires_grad)
