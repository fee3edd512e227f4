"""A trainer's model as the runtime's graph, to which each loss adds its own nodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._batches import Output, element_of
from .._capture.places import describe_failure
from .._capture.recording import Call, Geometry
from .._capture.subject import STATISTICS
from .._capture.tracing import Tracing
from .._checking.tokens import TokenCheck
from .._errors import UNKNOWN_CAUSE, UnsupportedModelError
from .._frames import warn
from .._losses.base import Lowerable
from .._ports import Port
from .._syncing.weights import State
from .._threads import IMPORTING
from .graph import Graph, Json
from .host_tasks import Fallback, HostTasks
from .interpreter import LOWERING_FAILURES, Lowering
from .values import Value


class Lowered:
    """A model's graph in training and in evaluation, for one shape of its inputs.

    A side norm is a BatchNorm call that the output does not need, which is run for its statistics.
    `skipped` has the norms for which that is not done, each with the reason.
    """

    def __init__(
        self,
        tracings: Sequence[Tracing],
        state: State,
        names: Sequence[str],
        *,
        every_output: bool = False,
        varying: tuple[int, ...] = (),
        without_dropout: bool = False,
        fallback: bool = False,
    ) -> None:
        self.tracings, self._state, self._names = tracings, state, names
        self._every_output, self._fallback = every_output, fallback
        self.host_tasks = HostTasks()
        self.graph = graph = Graph(without_dropout=without_dropout)
        recording = tracings[0].recording
        self._inputs = [
            self._input(name, geometry.shape[1:], geometry.dtype)
            for name, geometry in zip(names, map(recording.geometry, recording.inputs), strict=True)
        ]
        self._models: dict[Any, _core.Model] = {}
        self.traced_losses: dict[object, dict[object, Any]] = {}  # By shapes, then by recording.
        self._unused: dict[frozenset[int], frozenset[str]] = {}
        self._tokens: list[TokenCheck] = []
        self._side_effects: list[int] = []  # Nodes that matter even if unused.
        self._norms: dict[int, str] = {}  # The calls that update running statistics, by the node.
        self.values = self._lower(tracings[0], training=True)
        self._predicted = self._lower(tracings[1], training=False)[0]
        results = [y.tensor for y in (*self.values, self._predicted)]
        graph.in_order(self._side_effects + results)
        self.output = replace(_output_of(tracings[0], self.values[0]), varying=varying)
        self.prediction = _output_of(tracings[1], self._predicted)
        # The classes lie innermost, as the command's evaluation needs.
        rank = self._predicted.rank
        self.prediction_order = [0, *range(2, rank), 1][:rank]
        # The outputs to which a loss on the host is expected to give gradients.
        gradients = tracings[0].take.gradients[: len(self.values)]
        self.differentiated = frozenset(place for place, one in enumerate(gradients) if one)
        self.skipped: dict[str, str] = {}
        self._side_norms = self._runnable_side_norms()

    def _input(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> int:
        return self.graph.add("input", [], shape, element=element_of(dtype), unique=True, name=name)

    def _define_given(self, tracing: Tracing, lowering: Lowering) -> None:
        graph, recording = self.graph, tracing.recording
        for symbol, tensor in recording.given.items():
            if symbol not in recording.inputs:
                value = self._state.value(graph, tensor)
                lowering.define(tracing.trace.symbols[symbol], value or tensor.detach())
        for symbol, node in zip(recording.inputs, self._inputs, strict=True):
            graph.layer = graph[node].attributes["name"]
            value = Value.of(graph, node, tracing.batch.shape(symbol))
            lowering.define(
                tracing.trace.symbols[symbol], value.to(recording.geometry(symbol).dtype)
            )

    def _lower(self, tracing: Tracing, *, training: bool) -> list[Value]:
        graph, recording, trace = self.graph, tracing.recording, tracing.trace
        graph.training = training
        hosted = len(recording.calls) if self._fallback else 0
        lowering = Lowering(graph, fallback=Fallback(self.host_tasks, tracing.batch, hosted))
        self._define_given(tracing, lowering)
        outputs = tracing.outputs if training and self._every_output else tracing.outputs[:1]
        lasting = {
            index: name
            for index, call in enumerate(recording.calls)
            for symbol in call.written[:1]
            if (name := tracing.names.get(recording.memory(symbol)))
        }
        calls = tracing.calls_for(outputs, lasting)
        changed: dict[int, int] = {}  # The last call that writes to each buffer, by its symbol.
        for index in calls:
            call, name = recording.calls[index], lasting.get(index)
            if name and call.traits.writes and training and self._may_assign(tracing, call):
                changed[recording.memory(call.operands[0])], name = index, None
            elif name and call.traits.writes:
                lowering.define(
                    trace.calls[index][0], lowering.read(trace.symbols[call.operands[0]])
                )
                if not name.endswith("num_batches_tracked"):
                    what = f"changing {name} in place"
                    self._side_effects.append(graph.unsupported(what, str(call.place)))
                continue
            try:
                lowering.run(trace.calls[index])
            except LOWERING_FAILURES as failure:
                # The shape guessed for an unsupported operator's result may be the cause.
                graph.in_order(range(len(graph.nodes)))
                raise UnsupportedModelError(
                    f"{call.place} cannot be imported: running it on one sample raises "
                    f"{describe_failure(failure)}. Beyond that {UNKNOWN_CAUSE}"
                ) from failure
            if name and training:
                self._norms[lowering.read(trace.calls[index][-1]).tensor] = name.rpartition(".")[0]
        for symbol, index in changed.items():
            self._assign(
                tracing, symbol, recording.calls[index], lowering.read(trace.symbols[symbol])
            )
        self._tokens.append(TokenCheck(recording, tracing.batch, calls))
        results = [lowering.read(trace.symbols[symbol]) for symbol in outputs]
        return [Value.constant(graph, y) if isinstance(y, Tensor) else y for y in results]

    def _may_assign(self, tracing: Tracing, call: Call) -> bool:
        memory = tracing.recording.memory(call.operands[0])
        tensor, is_statistic = (
            tracing.recording.given[memory],
            tracing.names[memory].endswith(STATISTICS),
        )
        return not (isinstance(tensor, nn.Parameter) or is_statistic) and self._state.stores(tensor)

    def _assign(self, tracing: Tracing, symbol: int, call: Call, value: Value | Tensor) -> None:
        """Gives a buffer its values for the next step."""
        graph, buffer = self.graph, self._state.value(self.graph, tracing.recording.given[symbol])
        value = Value.constant(graph, value) if isinstance(value, Tensor) else value
        assert buffer
        stored, new = (one.to(torch.float32).dense() for one in (buffer, value))
        while graph[stored].op == "convert":
            (stored,) = graph[stored].inputs
        if not graph[new].shared:
            what = f"changing {tracing.names[symbol]} in place by the inputs"
            self._side_effects.append(graph.unsupported(what, str(call.place)))
        elif new != stored:
            self._side_effects.append(graph.add("assign", [stored, new], value.shape))

    def _runnable_side_norms(self) -> dict[int, str]:
        needed = self.graph.needed(y.tensor for y in self.values)
        side = {
            tensor: self._state.first_name_of_norm(name)
            for tensor, name in self._norms.items()
            if tensor not in needed
        }
        for tensor, name in side.items():
            if lines := self.graph.refusals(self.graph.needed([tensor])):
                self.skipped[name] = f"Overspill does not support {'; '.join(lines)}"
        return {tensor: name for tensor, name in side.items() if name not in self.skipped}

    def check_tokens(self, inputs: Sequence[Tensor], *, training: bool) -> None:
        if check := self._tokens[not training]:
            tracing, samples = self.tracings[not training], len(inputs[0])
            names = dict(zip(tracing.recording.inputs, self._names, strict=True))
            check.run(tracing.batch.resized(samples), tracing.given(inputs), samples, names)

    def unused(self, outputs: frozenset[int]) -> frozenset[str]:
        """The trained parameters that get no gradient from the outputs in these places."""
        if outputs not in self._unused:
            reached, trained = self.tracings[0].reached_from(outputs), self._state.trainable()
            self._unused[outputs] = frozenset(n for n in trained if id(trained[n]) not in reached)
        return self._unused[outputs]

    def ports(self, samples: int) -> list[Port]:
        """How the runtime stores each output of a training step."""
        tracing, ports = self.tracings[0], []
        for symbol, value in zip(tracing.outputs, self.values, strict=True):
            whole = torch.empty(
                tracing.batch.shape(symbol, samples),
                dtype=tracing.recording.geometry(symbol).dtype,
                device="meta",
            )
            stored = torch.int64 if value.is_integer else torch.float32
            share, order = tracing.batch.share(symbol), value.order()
            ports.append(
                Port(symbol, Geometry.of(whole), value.shape, order, stored, True, share, samples)
            )
        return ports

    def model(
        self,
        loss: Lowerable | None,
        form: Any,
        samples: int | None = None,
        *,
        outputs: bool = False,
    ) -> _core.Model:
        """The runtime's model with this loss. It is cached, so that the runtime keeps its plans.

        Without a loss, the caller gives the gradients of the outputs whose places are in `form`.
        """
        side_norms = tuple(
            tensor
            for tensor in self._side_norms
            if samples != 1 or not self._needs_several_samples(tensor)
        )
        key = form, side_norms, outputs
        if key not in self._models:
            for tensor in self._side_norms.keys() - side_norms:
                warn(
                    stays_fixed(self._side_norms[tensor], "a batch of 1 gives one value a channel")
                )
            with IMPORTING:
                self._models[key] = self.host_tasks.model(
                    self.describe(loss, form, side_norms, outputs)
                )
        return self._models[key]

    def _needs_several_samples(self, tensor: int) -> bool:
        nodes = map(self.graph.__getitem__, self.graph.needed([tensor]))
        return any(
            node.attributes.get("measured") and node.elements == node.attributes["channels"]
            for node in nodes
        )

    def describe(
        self,
        loss: Lowerable | None,
        form: Any,
        side_norms: Sequence[int] = (),
        outputs: bool = False,
    ) -> str:
        graph = self.graph
        targets: list[int] = []

        def target(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Value:
            targets.append(self._input(f"target {len(targets)}", shape, dtype))
            return Value.of(graph, targets[-1], shape)

        graph.layer, graph.training, graph.fp32 = "loss", True, True
        results: dict[str, Json] = {}
        if loss:
            results["training"] = loss.lower(self.values[0], self.output, form, target)
        graph.layer, graph.fp32 = "output", False
        given = [
            {"value": y.dense(y.order(), tiled=True), "gradient": not loss and place in form}
            for place, y in enumerate(self.values if outputs or not loss else ())
        ]
        graph.training = False
        results["evaluation"] = {"value": self._predicted.dense(self.prediction_order, tiled=True)}
        if "classes" in results.get("training", ()) and self.prediction == self.output:
            results["evaluation"] = results["training"] | results["evaluation"]
        state = self._state.describe()
        return graph.describe(
            state, self._inputs, targets, results, given, [*side_norms, *self._side_effects]
        )


def stays_fixed(norm: str, reason: str) -> str:
    return (
        f"the running statistics of {norm}, which does not feed the first output, are not updated "
        f"as in PyTorch: {reason}"
    )


def _output_of(tracing: Tracing, result: Value) -> Output:
    symbol = tracing.outputs[0]
    share, recording = tracing.batch.share(symbol), tracing.recording
    if symbol in tracing.batch.irregular:
        raise UnsupportedModelError("the model's output does not grow in proportion to the batch")
    computed = recording.memory(symbol) in recording.varying
    if not share or not computed or not result.dtype.is_floating_point:
        raise UnsupportedModelError(
            "the model's first output must be floats for each sample, computed from its inputs; "
            "leave the loss to the trainer, or use overspill.wrap"
        )
    if share.inner != result.shape[share.axis]:
        raise UnsupportedModelError(
            "the samples are interleaved in the model's first output; keep the batch's axis apart"
        )
    return Output(result.shape, share.axis)
