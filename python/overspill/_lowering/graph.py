"""A model's description, as docs/model-files.md specifies it, while it is being written."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import UnsupportedModelError

Json = dict[str, Any]

_MOST_NAMED = 8
_REMEDIES = {
    "_loss": "leave the labels out of the inputs, and pass them as the target",
    "recurrent across": "inputs have the batch first, so check batch_first",
    "stays on in evaluation": "pass training=self.training",
}


@dataclass(frozen=True)
class Constant:
    """Stands in a field for a parameter that always holds these values."""

    values: tuple[float, ...]


@dataclass(frozen=True)
class Step:
    op: str
    operands: tuple[int, ...]
    fields: Json
    elements: int  # For one sample.
    shared: bool  # The batch has one result, not one for each sample.
    layer: str


def _refusal(what: str, places: list[str]) -> str:
    others = f" and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
    remedy = next((f"; {text}" for sign, text in _REMEDIES.items() if sign in what), "")
    return f"{what}, in {', '.join(places[:_MOST_NAMED])}{others}{remedy}"


class Steps:
    """Tensors are known by the number of the step that makes them."""

    def __init__(self, *, steady: bool = False) -> None:
        self.steady = steady  # Every random mask is replaced by its mean.
        self.training = True
        self.layer = ""
        self._steps: list[Step] = []
        self._known: dict[object, int] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, tensor: int) -> Step:
        return self._steps[tensor]

    def add(
        self,
        op: str,
        operands: Sequence[int],
        elements: int,
        /,
        *,
        unique: bool = False,
        **fields: Any,
    ) -> int:
        """Returns an earlier step that does the same, unless this one is `unique`."""
        key = (
            self.training,
            op,
            *operands,
            elements,
            *[
                tuple(value) if isinstance(value, list) else value
                for item in fields.items()
                for value in item
            ],
        )
        if not unique and key in self._known:
            return self._known[key]
        shared = (
            op != "input" and not fields.get("spread") and all(self[one].shared for one in operands)
        )
        self._steps.append(Step(op, tuple(operands), fields, elements, shared, self.layer))
        self._known[key] = len(self._steps) - 1
        return len(self._steps) - 1

    def needed(self, results: Iterable[int]) -> set[int]:
        needed = set(results)
        for tensor in reversed(range(len(self._steps))):
            if tensor in needed:
                needed.update(self[tensor].operands)
        return needed

    def refusals(self, tensors: Iterable[int]) -> list[str]:
        """A line for each unsupported operator among these steps."""
        places: dict[str, dict[str, None]] = {}
        for step in map(self.__getitem__, sorted(tensors)):
            if step.op == "unsupported":
                places.setdefault(step.fields["what"], {})[step.fields["place"]] = None
        return [_refusal(what, list(found)) for what, found in places.items()]

    def in_order(self, results: Iterable[int]) -> list[int]:
        """The steps that `results` need. Refuses the model if any of them is unsupported.

        A shared step waits for its first use, since a parameter is updated when the backward pass
        comes back to there, and its gradient takes memory until then.
        """
        needed = self.needed(results)
        if lines := self.refusals(needed):
            raise UnsupportedModelError("\n  ".join(["Overspill does not support:", *lines]))
        order: dict[int, None] = {}

        def place(tensor: int) -> None:
            if tensor not in order and self[tensor].op != "input":
                for operand in self[tensor].operands:
                    place(operand)
                order[tensor] = None

        for tensor in sorted(needed):
            if not self[tensor].shared:
                place(tensor)
        return list(order)

    def describe(
        self,
        state: Json,
        inputs: list[int],
        targets: list[int],
        results: dict[str, Json],
        side_norms: Iterable[int],
    ) -> Json:
        """`state` has the parameters and their twins, and each result has its "tensor"."""
        order = self.in_order([*(result["tensor"] for result in results.values()), *side_norms])
        numbers = {tensor: number for number, tensor in enumerate([*inputs, *targets, *order])}
        constants: dict[Constant, int] = {}

        def encode(value: object) -> object:
            if isinstance(value, Constant):
                return len(state["parameters"]) + constants.setdefault(value, len(constants))
            return str(value) if isinstance(value, float) and not math.isfinite(value) else value

        steps = [
            {"op": step.op, "layer": step.layer, "in": [numbers[one] for one in step.operands]}
            | {key: encode(value) for key, value in step.fields.items()}
            for step in map(self.__getitem__, order)
        ]
        return {
            "version": 1,
            **state,
            "constants": [[encode(value) for value in one.values] for one in constants],
            "inputs": [self[tensor].fields for tensor in inputs],
            "targets": [self[tensor].fields for tensor in targets],
            "steps": steps,
            **{
                mode: result | {"tensor": numbers[result["tensor"]]}
                for mode, result in results.items()
            },
        }
