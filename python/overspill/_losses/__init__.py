"""PyTorch's losses, in the runtime's terms."""

import copy
from collections.abc import Callable

from torch import nn

from .base import Loss
from .classification import Classification
from .ctc import Ctc
from .elementwise import Elementwise, binary_cross_entropy

__all__ = ["Classification", "Ctc", "adopt_loss"]

_MAKERS: dict[type, Callable[[nn.Module, bool], Loss]] = {
    nn.CrossEntropyLoss: lambda module, _: Classification(module),
    nn.NLLLoss: lambda module, _: Classification(module),
    nn.MSELoss: lambda _, mean: Elementwise(lambda y, target: (y - target) ** 2, mean=mean),
    nn.L1Loss: lambda _, mean: Elementwise(lambda y, target: (y - target).apply("abs"), mean=mean),
    nn.BCEWithLogitsLoss: lambda module, mean: Elementwise(binary_cross_entropy(module), mean=mean),
    nn.CTCLoss: lambda module, _: Ctc(module),
}


def adopt_loss(given: object) -> Loss | None:
    """None for a function of the user's own, for which there is no ready graph."""
    module = nn.CrossEntropyLoss() if given is None else given
    if not callable(module) or isinstance(module, type):
        raise TypeError(
            "loss must be a function of the outputs and the target, or an instance such as "
            f"torch.nn.MSELoss(), not {module!r}"
        )
    if type(module) not in _MAKERS:
        return None
    assert isinstance(module, nn.Module)
    if module.reduction not in ("mean", "sum"):
        raise ValueError(
            f"the loss must reduce to one number, but its reduction is {module.reduction!r}"
        )
    return _MAKERS[type(module)](copy.deepcopy(module), module.reduction == "mean")
