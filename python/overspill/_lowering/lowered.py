import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._batches import Output, element_of
from .._capture.subject import describe_failure
from .._capture.trace import Trace
from .._errors import UNKNOWN_CAUSE, NoRuleError, UnsupportedModelError
from .._frames import warn
from .._losses.base import Loss
from .._syncing.weights import State
from .._threads import IMPORTING
from .graph import Graph
from .interpreter import Lowering
from .values import Value


class Lowered:
    """A model's graph in training and in evaluation, for one shape of its inputs.

    A side norm is a BatchNorm call that the output does not need, which is run for its statistics.
    `skipped` has the norms for which that is not done, each with the reason.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        state: State,
        names: Sequence[str],
        sample: Sequence[Tensor],
        skipped: Mapping[str, str],
        *,
        without_dropout: bool = False,
    ) -> None:
        self.traces = traces
        self._state = state
        self._graph = Graph(without_dropout=without_dropout)
        self.rounded_operators = self._graph.rounded_operators
        self._inputs = [
            self._input(name, x.shape[1:], x.dtype) for name, x in zip(names, sample, strict=True)
        ]
        self._models: dict[Any, _core.Model] = {}
        side_effects: list[int] = []
        results, norms = [], {}
        for training, trace in zip((True, False), traces, strict=True):
            self._graph.training = training
            lowering = Lowering(trace, self._graph)
            inputs = [
                self._value(tensor, x) for tensor, x in zip(self._inputs, sample, strict=True)
            ]
            try:
                results.append(lowering.run(state.values(self._graph, trace), inputs))
            except (NoRuleError, RuntimeError, ValueError, IndexError, TypeError) as failure:
                # The shape guessed for an unsupported operator's result may be the cause.
                self._graph.in_order(range(len(self._graph.nodes)))
                raise UnsupportedModelError(
                    f"{lowering.place} cannot be imported: running it on one sample raises "
                    f"{describe_failure(failure)}. Beyond that {UNKNOWN_CAUSE}"
                ) from failure
            side_effects += lowering.side_effects
            if training:
                norms = lowering.norms
        self._graph.in_order(side_effects + [y.tensor for y in results if isinstance(y, Value)])
        self.output, self.prediction = map(_output_of, traces, results)
        self._trained, self._predicted = results
        # The classes lie innermost, as the command's evaluation needs.
        rank = self._predicted.rank
        self.prediction_order = [0, *range(2, rank), 1][:rank]
        self.skipped: dict[str, str] = {}
        self._side_norms = self._runnable(norms, skipped)

    def _runnable(self, norms: Mapping[int, str], skipped: Mapping[str, str]) -> dict[int, str]:
        needed = self._graph.needed([self._trained.tensor])
        side = {
            tensor: self._state.first_name_of_norm(name)
            for tensor, name in norms.items()
            if tensor not in needed
        }
        for tensor, name in side.items():
            if lines := self._graph.refusals(self._graph.needed([tensor])):
                self.skipped[name] = f"Overspill does not support {'; '.join(lines)}"
            elif name in skipped:
                self.skipped[name] = skipped[name]
        return {tensor: name for tensor, name in side.items() if name not in self.skipped}

    @property
    def side_norms(self) -> list[str]:
        """The names of the side norms that are run."""
        return list(dict.fromkeys(self._side_norms.values()))

    def _input(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> int:
        return self._graph.add(
            "input", [], shape, element=element_of(dtype), unique=True, name=name
        )

    def _value(self, tensor: int, example: Tensor) -> Value:
        self._graph.layer = self._graph[tensor].attributes["name"]
        dtype = torch.float32 if example.is_floating_point() else example.dtype
        return Value.of(self._graph, tensor, [1, *example.shape[1:]]).to(dtype)

    def model(self, loss: Loss, form: Any, samples: int | None = None) -> _core.Model:
        """The runtime's model with this loss. It is cached, so that the runtime keeps its plans."""
        side_norms = tuple(
            tensor
            for tensor in self._side_norms
            if samples != 1 or not self._needs_several_samples(tensor)
        )
        if (form, side_norms) not in self._models:
            for tensor in self._side_norms.keys() - side_norms:
                warn(
                    stays_fixed(self._side_norms[tensor], "a batch of 1 gives one value a channel")
                )
            with IMPORTING:
                self._models[form, side_norms] = _core.Model(self._describe(loss, form, side_norms))
        return self._models[form, side_norms]

    def _needs_several_samples(self, tensor: int) -> bool:
        nodes = map(self._graph.__getitem__, self._graph.needed([tensor]))
        return any(
            node.attributes.get("measured") and node.elements == node.attributes["channels"]
            for node in nodes
        )

    def _describe(self, loss: Loss, form: Any, side_norms: Sequence[int]) -> str:
        graph = self._graph
        targets: list[int] = []

        def target(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Value:
            targets.append(self._input(f"target {len(targets)}", shape, dtype))
            return Value.of(graph, targets[-1], shape)

        graph.layer, graph.training = "loss", True
        training = loss.lower(self._trained, self.output, form, target)
        graph.layer, graph.training = "output", False
        evaluation = {"value": self._predicted.dense(self.prediction_order, tiled=True)}
        if "classes" in training and self.prediction == self.output:
            evaluation = training | evaluation
        results = {"training": training, "evaluation": evaluation}
        description = graph.describe(
            self._state.describe(), self._inputs, targets, results, side_norms
        )
        return json.dumps(description, separators=(",", ":"), allow_nan=False)


def stays_fixed(norm: str, reason: str) -> str:
    return (
        f"the running statistics of {norm}, which does not feed the first output, are not updated "
        f"as in PyTorch: {reason}"
    )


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
