"""Runs any loss in PyTorch, between the runtime's forward and backward passes."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .. import _core
from .._capture.snapshot import Snapshot
from .._errors import UnsupportedModelError
from .._frames import users_line
from .._ranks.team import Team
from .._torch_internals import TorchDispatchMode, tree_leaves

if TYPE_CHECKING:
    from .._lowering.lowered import Lowered


class OtherOutputsError(Exception):
    """The loss gives gradients to other outputs than the step was planned for."""


class _WithoutWeights(TorchDispatchMode):
    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__()
        self._names = names

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for operand in tree_leaves((args, kwargs)):
            if name := self._names.get(id(operand)):
                raise UnsupportedModelError(
                    f"the loss reads the model's {name}{users_line()}, but the trainer has its own "
                    "weights; return that term from the model, or use overspill.wrap"
                )
        return op(*args, **(kwargs or {}))


def refuse_stored_tensors(function: object, model: nn.Module, lowered: "Lowered") -> None:
    """A trainer runs a copy of the model, so the loss would find nothing of what that stores."""
    place = lowered.tracings[0].take.stored_at
    if place and Snapshot(function, deep=True).containers & Snapshot(model, deep=True).containers:
        raise UnsupportedModelError(
            f"the loss can reach the tensor that is stored from {place}, but under a trainer "
            "nothing is stored; return it from the model, or use overspill.wrap"
        )


def is_sum(function: object) -> bool:
    """Ranks add up a loss that says it is a sum. They take any other for a mean over samples."""
    return getattr(function, "reduction", None) == "sum"


def _check_result(value: object) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1 or not value.is_floating_point():
        found = type(value).__name__
        if isinstance(value, Tensor):
            found = f"{value.dtype} of shape {list(value.shape)}"
        raise TypeError(f"the loss must return a tensor with one float, but returned {found}")
    return value


class HostLoss:
    """The loss of one step. It is computed once, even if the step has to be planned again.

    `weights` names the user's tensors that training changes, by their ids.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        targets: Sequence[Any],
        lowered: "Lowered",
        samples: int,
        weights: Mapping[int, str],
        team: Team,
    ) -> None:
        self._team, self._samples = team, samples
        self._function, self._targets, self._weights = function, targets, weights
        self._tracing, self._ports = lowered.tracings[0], lowered.ports(samples)
        self._value: float | None = None
        self.gradients: dict[int, Tensor] = {}  # By the output's place.

    def _compute(self, core: _core.Trainer) -> float:
        tensors = (one for one in tree_leaves(self._targets) if isinstance(one, Tensor))
        device = next((one.device for one in tensors), "cpu")
        with torch.inference_mode(False), torch.enable_grad():
            leaves = [
                port.read(core.output(place)).requires_grad_(self._tracing.take.gradients[place])
                for place, port in enumerate(self._ports)
            ]
            outputs = self._tracing.rebuild([one.to(device, copy=True) for one in leaves])
            with _WithoutWeights(self._weights):
                value = _check_result(self._function(outputs, *self._targets))
            if value.requires_grad:
                value.backward()
        self.gradients = {place: x.grad for place, x in enumerate(leaves) if x.grad is not None}
        if not self.gradients:
            raise ValueError("the loss gives none of the model's outputs a gradient")
        return float(value.detach())

    def _compute_together(self, core: _core.Trainer) -> float:
        """An output that only others differentiate gets zeros."""
        with self._team.together():
            shares = self._team.gather((self._compute(core), self._samples, set(self.gradients)))
        if len(shares) == 1:
            return shares[0][0]
        total = sum(samples for _, samples, _ in shares)
        weights = [1 if is_sum(self._function) else samples / total for _, samples, _ in shares]
        for place in set().union(*(places for *_, places in shares)):
            own = self.gradients.get(place)
            if own is None:
                own = torch.zeros_like(self._ports[place].read(core.output(place)))
            self.gradients[place] = own * weights[self._team.rank]
        return sum(share[0] * weight for share, weight in zip(shares, weights, strict=True))

    def run(self, core: _core.Trainer, planned: frozenset[int]) -> float:
        if self._value is None:
            self._value = self._compute_together(core)
        if self.gradients.keys() != planned:
            raise OtherOutputsError
        for place, gradient in self.gradients.items():
            self._ports[place].write(core.output_gradient(place), gradient)
        return self._value
