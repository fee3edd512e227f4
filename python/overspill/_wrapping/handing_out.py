"""Turns the placeholders that a call has returned or stored into tensors.

Gradients pass between them inside the runtime, where no hook sees them. So each is linked in
autograd to those that it was computed from, and a backward pass that asks for one is refused.
"""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._capture.placeholder import Placeholder
from .._capture.places import Place
from .._errors import UnsupportedModelError
from .._torch_internals import hook_table_of, will_run
from .hooks import skipped
from .program import Program


class _Inner:
    """A tensor that others were computed from. This does not keep it alive."""

    def __init__(self, tensor: Tensor, place: Place) -> None:
        self._tensor, self._hooks = weakref.ref(tensor), hook_table_of(tensor)
        self._source, self._place = tensor.grad_fn.next_functions[0][0], place

    def refuse_if_wanted(self, is_reached: bool) -> None:
        if self._hooks or getattr(self._tensor(), "retains_grad", False):
            raise UnsupportedModelError(skipped(f"on the result of {self._place}"))
        if is_reached and not will_run(self._source):
            raise UnsupportedModelError(
                f"the gradient by the result of {self._place} stays inside the wrapped model; wrap "
                "the layers before and after that tensor separately"
            )


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, inners: list[_Inner], *_tensors: Tensor) -> Tensor:
        context.inners = inners
        context.set_materialize_grads(False)
        return tensor.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is not None:
            for inner, (node, _) in zip(context.inners, context.next_functions[1:], strict=True):
                inner.refuse_if_wanted(will_run(node))
        return gradient, None, *[None] * len(context.inners)


def hand_out(
    program: Program,
    held: Mapping[int, Placeholder],
    tensors: dict[int, Tensor],
    device: torch.device,
) -> None:
    recording, inners = program.recording, dict[int, _Inner]()
    for group in program.handed_out:
        sources = [one for one in group.sources if one in inners]
        tensor = tensors[group.symbol].to(device)
        if sources and tensor.requires_grad:
            tensor = _Link.apply(tensor, [inners[one] for one in sources], *map(held.get, sources))
        views = recording.views_of(group.symbol, tensor) if group.is_memory else {}
        for symbol, gradient in group.members.items():
            own = views.get(symbol, tensor)
            held[symbol].become(own if gradient else own.detach())
            if symbol in program.inner_places and own.grad_fn and gradient:
                inners[symbol] = _Inner(held[symbol], program.inner_places[symbol])
