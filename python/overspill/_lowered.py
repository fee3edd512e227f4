import json
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._batches import Output
from ._errors import NoRuleError, UnsupportedModelError
from ._losses.base import Loss
from ._lowering import Lowering
from ._state import State
from ._steps import Steps
from ._tracing import Trace
from ._values import Value


class Lowered:
    """A model's steps in training and in evaluation, for one shape of its inputs."""

    def __init__(
        self,
        traces: Sequence[Trace],
        state: State,
        names: Sequence[str],
        sample: Sequence[Tensor],
        *,
        steady: bool = False,
    ) -> None:
        self.traces = traces
        self._state = state
        self._steps = Steps(steady=steady)
        self._inputs = [
            self._input(name, x.shape[1:], integers=not x.is_floating_point())
            for name, x in zip(names, sample, strict=True)
        ]
        self._models: dict[Any, _core.Model] = {}
        side_effects: list[int] = []
        results = []
        for training, trace in zip((True, False), traces, strict=True):
            self._steps.training = training
            lowering = Lowering(trace, self._steps)
            inputs = [
                self._as_floats(tensor, x) for tensor, x in zip(self._inputs, sample, strict=True)
            ]
            try:
                results.append(lowering.run(state.values(self._steps, trace), inputs))
            except (NoRuleError, RuntimeError, ValueError, IndexError, TypeError) as failure:
                self._steps.in_order(lowering.refusals())  # A stand-in's shape may be the cause.
                raise UnsupportedModelError(
                    f"{lowering.place} does not work on one sample at a time: {failure}"
                ) from failure
            side_effects += lowering.side_effects
        self._steps.in_order(side_effects + [y.tensor for y in results if isinstance(y, Value)])
        self.output, self.prediction = map(_output_of, traces, results)
        self._trained, self._predicted = results
        # The classes lie innermost, as the command's evaluation needs.
        rank = self._predicted.rank
        self.prediction_order = [0, *range(2, rank), 1][:rank]

    def _input(self, name: str, shape: Sequence[int], *, integers: bool = False) -> int:
        return self._steps.add(
            "input",
            [],
            prod(shape),
            unique=True,
            name=name,
            shape=list(shape) or [1],
            integers=integers,
        )

    def _as_floats(self, tensor: int, example: Tensor) -> Value:
        self._steps.layer = self._steps[tensor].fields["name"]
        if not example.is_floating_point():
            tensor = self._steps.add("floats", [tensor], self._steps[tensor].elements)
        dtype = torch.float32 if example.is_floating_point() else example.dtype
        return replace(Value.of(self._steps, tensor, [1, *example.shape[1:]]), dtype=dtype)

    def model(self, loss: Loss, form: Any) -> _core.Model:
        """The same object for the same form of one loss, so that the runtime keeps its plans."""
        if form not in self._models:
            self._models[form] = _core.Model(self._describe(loss, form))
        return self._models[form]

    def _describe(self, loss: Loss, form: Any) -> str:
        steps = self._steps
        targets: list[int] = []

        def target(shape: Sequence[int]) -> Value:
            targets.append(self._input(f"target {len(targets)}", shape))
            return Value.of(steps, targets[-1], shape)

        steps.layer, steps.training = "loss", True
        training = loss.lower(self._trained, self.output, form, target)
        steps.layer, steps.training = "output", False
        y = self._predicted if self._predicted.step.op != "input" else self._predicted.detach()
        evaluation = {"tensor": y.dense(self.prediction_order, tiled=True)}
        if "classes" in training and self.prediction == self.output:
            evaluation = training | evaluation
        results = {"training": training, "evaluation": evaluation}
        description = steps.describe(self._state.describe(), self._inputs, targets, results)
        return json.dumps(description, separators=(",", ":"), allow_nan=False)


def _output_of(trace: Trace, result: Any) -> Output:
    axes = trace.batch.of(trace.output)
    if not isinstance(result, Value) or len(axes) != 1 or not result.dtype.is_floating_point:
        raise UnsupportedModelError(
            "the model's first output must be floats for each sample, computed from its inputs; "
            "leave the loss to the trainer"
        )
    sizes = enumerate(trace.output.meta["val"].shape)
    varying = tuple(
        axis for axis, size in sizes if not isinstance(size, int) and not size.node.expr.is_number
    )
    return Output(result.shape, axes[0], varying)
