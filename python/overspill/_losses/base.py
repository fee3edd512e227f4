"""What a loss does: it checks a batch's targets, and adds itself to the model's graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from .._batches import Output
from .._lowering.graph import Json
from .._lowering.values import Value
from .._operators.reductions import total

# Adds an input that only training reads, given one sample's shape and, unless floats, its dtype.
NewTarget = Callable[..., Value]


@dataclass(frozen=True)
class Targets:
    """One batch's targets, as the runtime takes them."""

    form: Any = None  # Whatever the loss's nodes depend on, besides the model's output.
    inputs: list[Tensor] = field(default_factory=list)  # In the order that `lower` adds them.
    labels: Tensor = field(default_factory=lambda: torch.empty(0))  # For built-in cross-entropy.
    # What a mean has divided the last input by, up to a constant. Ranks weigh their shares by it.
    mass: float | None = None


class Lowerable(Protocol):
    def lower(self, y: Value, output: Output, form: Any, target: NewTarget) -> Json:
        """Adds the loss's nodes, and returns the model file's "training" entry."""


class Loss(Lowerable, Protocol):
    def usual_form(self, output: Output) -> Any:
        """The form to plan for before any target has been seen."""

    def read(self, given: Any, output: Output, samples: int) -> Targets: ...


def summed(terms: Value) -> Json:
    return {"value": total(terms).dense(tiled=True)}


def shape_error(given: Tensor, allowed: list[list[int]], output: list[int]) -> ValueError:
    wanted = " or ".join(dict.fromkeys(map(str, allowed)))
    return ValueError(
        f"the target must have the shape {wanted}, for an output of {output}, but has "
        f"{list(given.shape)}"
    )
