"""PyTorch's losses, in the runtime's terms."""

import copy
from collections.abc import Callable

from torch import nn

from .base import Loss
from .classification import Classification
from .ctc import Ctc
from .elementwise import Elementwise, binary_cross_entropy

__all__ = ["Classification", "Ctc", "adopt_loss"]


def adopt_loss(module: nn.Module | None) -> Loss:
    module = nn.CrossEntropyLoss() if module is None else copy.deepcopy(module)
    kind, mean = type(module), getattr(module, "reduction", None) == "mean"
    makers: dict[type, Callable[[], Loss]] = {
        nn.CrossEntropyLoss: lambda: Classification(module),
        nn.NLLLoss: lambda: Classification(module),
        nn.MSELoss: lambda: Elementwise(lambda y, target: (y - target) ** 2, mean=mean),
        nn.L1Loss: lambda: Elementwise(lambda y, target: (y - target).apply("abs"), mean=mean),
        nn.BCEWithLogitsLoss: lambda: Elementwise(binary_cross_entropy(module), mean=mean),
        nn.CTCLoss: lambda: Ctc(module),
    }
    if kind not in makers:
        names = ", ".join(known.__name__ for known in makers)
        raise TypeError(f"loss must be an instance of one of torch.nn's {names}, not {module!r}")
    if module.reduction not in ("mean", "sum"):
        raise ValueError(
            f"the loss must reduce to one number, but its reduction is {module.reduction!r}"
        )
    return makers[kind]()
