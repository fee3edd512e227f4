"""Splits a recorded call between PyTorch and the runtime, and builds the runtime's graph."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._batches import STORED, element_of
from .._capture.autocast import converted
from .._capture.batch_axis import ACROSS, BatchAxis
from .._capture.places import describe_failure
from .._capture.recording import Call, Recording
from .._capture.searches import with_searches
from .._capture.trace import Trace
from .._checking.tokens import TokenCheck
from .._lowering.graph import Graph, Json
from .._lowering.host_tasks import Fallback, HostTasks
from .._lowering.interpreter import LOWERING_FAILURES, Lowering
from .._lowering.values import Value, is_integer
from .._options import Resources
from .._ports import Port
from .stages import BlockedLayerError, Obstacle, Stage, Staging, Step, last_layer

_PRECISIONS = {None: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


@dataclass
class Feed:
    """A tensor that PyTorch gives the runtime: an input if it is per sample, else a parameter."""

    port: Port
    slot: int
    node: int
    gradient: bool = False
    sparse: bool = True  # Its gradient comes only from embeddings that ask for a sparse one.
    measured: bool = False  # It is a running statistic that the runtime updates.


@dataclass(frozen=True)
class Output:
    port: Port
    node: int
    gradient: bool


@dataclass(frozen=True)
class Receive:
    """After the runtime's forward pass, PyTorch takes an output. It may write to one it `owns`."""

    output: int
    owns: bool = False


@dataclass(frozen=True)
class Group:
    """Tensors that the model has returned or stored, each with whether it needs a gradient."""

    symbol: int
    is_memory: bool  # They are several views of the symbol, and otherwise that one itself.
    members: dict[int, bool]
    sources: list[int]  # Others among those tensors, to which their gradients pass.


def _groups_of(staging: Staging, recording: Recording, held: Mapping[int, bool]) -> list[Group]:
    by_memory: dict[int, dict[int, bool]] = {}
    for symbol, gradient in held.items():
        by_memory.setdefault(recording.memory(symbol), {})[symbol] = gradient
    groups = []
    for memory, members in sorted(by_memory.items()):
        reached = recording.reached_from(one for one in members if members[one]) - {memory}
        sources = [one for one in held if held[one] and recording.memory(one) in reached]
        if len(members) == 1:
            groups.append(Group(next(iter(members)), False, members, sources))
        elif memory not in recording.given and {Stage.RUNTIME} == set(
            map(staging.stage_of, members)
        ):
            groups.append(Group(memory, True, members, sources))
        else:  # PyTorch makes these views itself.
            groups += [Group(one, False, {one: members[one]}, []) for one in members]
    return groups


class Program:
    """What to run for every call that has the same recording. It holds no tensor.

    Unless the resources give a precision, it is the first that autocast asked for in the recording.

    Raises:
        BlockedLayerError: A layer could not run in the runtime.
    """

    def __init__(self, batch: BatchAxis, held: Mapping[int, bool], resources: Resources) -> None:
        # Indexing makes such a tensor of a number in the model's code.
        numbers = [
            symbol
            for symbol, one in batch.recording.given.items()
            if not one.dim() and is_integer(one.dtype) and symbol not in batch.recording.inputs
        ]
        batch = with_searches(batch, held, numbers)
        recording, precision = batch.recording, resources.precision
        # After the last layer, PyTorch can take over without the plan having to wait for it.
        hosted = last_layer(recording) if resources.fallback else 0
        obstacles: dict[int, Obstacle] = {}
        asked = (call.casting.narrow for call in recording.calls)
        narrow = None if precision else next(filter(None, asked), None)
        self.precision = precision or _PRECISIONS[narrow]
        trace = Trace(recording, batch, narrow)
        while True:
            staging = Staging(recording, batch, held, obstacles)
            builder = _Builder(trace, hosted)
            self.handed_out = _groups_of(staging, recording, held)
            wanted = {one.symbol: any(one.members.values()) for one in self.handed_out}
            if not (found := builder.run(staging, wanted)):
                break
            obstacles |= found
        self.samples = batch.samples
        self.left_out = list(obstacles.values())  # The calls that have no rule, and so come after.
        self.host_tasks = builder.host_tasks
        self.recording = replace(recording, given={})
        self.feeds, self.outputs = list(builder.feeds.values()), builder.outputs
        self.changed_inputs = staging.changed_inputs
        self._graph, self._norms = builder.graph, builder.norms
        self.rounded_operators = builder.graph.rounded_operators
        self.is_random = any(
            self._graph[one].op in ("dropout", "random") for one in builder.needed()
        )
        self.runs = bool(self.outputs or self._norms)
        by_stage = {stage: [one for one in staging.steps if one.stage == stage] for stage in Stage}
        self.tokens = TokenCheck(recording, batch, [one.index for one in by_stage[Stage.RUNTIME]])
        constants = [one.index for one in by_stage[Stage.CONSTANT]]
        early = [one.index for one in by_stage[Stage.BEFORE]]
        self.before = recording.sources([], sorted(constants + early), early)
        late = [one for one in builder.after if isinstance(one, int)]
        needed = recording.sources(
            (one for one in held if staging.stage_of(one) == Stage.CONSTANT),
            sorted(constants + late),
            late,
        )
        self.after = _merged(builder.after, sorted(set(needed) - set(late) - set(self.before)))
        inner = {symbol for group in self.handed_out for symbol in group.sources}
        self.inner_places = {
            one: call.place for call in recording.calls for one in call.results if one in inner
        }
        self._changed = {recording.memory(one) for call in recording.calls for one in call.written}

    def may_change(self, feed: Feed) -> bool:
        """Whether this call or a later one writes to the tensor, as to a running statistic."""
        is_small = len(feed.port.shape) <= 1 and not (feed.gradient or feed.port.per_sample)
        return is_small or self.recording.memory(feed.port.symbol) in self._changed

    def describe(self, differentiated: frozenset[int]) -> str:
        """The runtime's model, for when just these outputs get a gradient."""
        graph, parameters = self._graph, []
        for feed in self.feeds:
            node, wanted = graph[feed.node], feed.gradient and bool(differentiated)
            if feed.port.per_sample:
                node.attributes["gradient"] = wanted
                continue
            entry: Json = {"name": f"{node.layer}.{feed.slot}", "shape": list(feed.port.shape)}
            entry |= {"group": 0} if wanted else {"buffer": not feed.measured}
            if list(feed.port.order) != sorted(feed.port.order):
                entry["channels_last"] = True
            parameters.append(entry)
        outputs = [
            {"value": one.node, "gradient": place in differentiated}
            for place, one in enumerate(self.outputs)
        ]
        inputs = [feed.node for feed in self.feeds if feed.port.per_sample]
        state = {"parameters": parameters, "tied_names": {}}
        return graph.describe(state, inputs, [], {}, outputs, self._norms)


def _merged(after: list[int | Receive], constants: list[int]) -> list[int | Receive]:
    """Puts each of the calls `constants` before the first later call."""
    merged: list[int | Receive] = []
    for one in after:
        while constants and isinstance(one, int) and constants[0] < one:
            merged.append(constants.pop(0))
        merged.append(one)
    return [*merged, *constants]


class _Builder:
    """The calls before the index `hosted` may become host tasks."""

    def __init__(self, trace: Trace, hosted: int) -> None:
        self._trace, self._recording, self._batch = trace, trace.recording, trace.batch
        self.graph = Graph()
        self.host_tasks = HostTasks()
        fallback = Fallback(self.host_tasks, trace.batch, hosted)
        self._lowering = Lowering(self.graph, sums_samples=True, fallback=fallback)
        self.feeds: dict[int, Feed] = {}  # By the symbol.
        self.outputs: list[Output] = []
        self.after: list[int | Receive] = []
        self.norms: list[int] = []
        self._written: set[int] = set()  # The memories that the runtime has changed.
        self._makers: dict[int, int] = {}  # The call behind each node that is not supported.

    def needed(self) -> set[int]:
        return self.graph.needed([*(one.node for one in self.outputs), *self.norms])

    def run(self, staging: Staging, held: Mapping[int, bool]) -> dict[int, Obstacle]:
        """Returns the calls that turn out to have no rule. If there are any, the rest is void."""
        for step in staging.steps:
            call = self._recording.calls[step.index]
            if step.stage == Stage.AFTER:
                self._hand_over(step, call)
            elif step.stage != Stage.BEFORE:
                try:
                    self._lower(step, call)
                except LOWERING_FAILURES as failure:
                    what = f"{call.traits.title}, which raises {describe_failure(failure)}"
                    return {step.index: Obstacle(what, str(call.place), self._batch.samples > 1)}
        changed = {one: self._recording.given[one].requires_grad for one in staging.changed_inputs}
        for symbol, gradient in (changed | dict(held)).items():
            if staging.stage_of(symbol) == Stage.RUNTIME:
                self._give(symbol, gradient)
        nodes = {one: self.graph[one].attributes for one in self.needed() if one in self._makers}
        return {
            self._makers[one]: Obstacle(
                nodes[one]["what"], nodes[one]["place"], ACROSS in nodes[one]["what"]
            )
            for one in sorted(nodes)
        }

    def _lower(self, step: Step, call: Call) -> None:
        first = len(self.graph.nodes)
        self.graph.layer = call.place.module or "model"
        for place, (symbol, carries) in enumerate(zip(call.operands, call.carrying, strict=True)):
            source = step.sources.get(symbol) if place != call.traits.unread else None
            is_filter = place == 1 and call.traits.name.startswith("conv")
            geometry = self._recording.geometry(symbol)
            if source and 0 in geometry.shape:  # Such as a cache that starts out empty.
                empty = (
                    geometry.converted(torch.float32)
                    ._replace(shape=self._batch.shape(symbol))
                    .zeros()
                )
                for node in self._trace.nodes_of(symbol):
                    self._lowering.define(node, empty)
            elif source == Stage.BEFORE or (source and symbol in self._recording.inputs):
                feed = self._feed(symbol, is_filter=is_filter)
                feed.gradient |= carries
                feed.sparse &= not carries or (
                    call.traits.name == "embedding" and call.named["sparse"]
                )
                feed.measured |= symbol in call.statistics
        self._lowering.run(self._trace.calls[step.index])
        if call.traits.writes:
            self._written.add(self._recording.memory(call.operands[0]))
        if call.statistics:
            self.norms.append(self._lowering.read(self._trace.calls[step.index][-1]).tensor)
        for node in range(first, len(self.graph.nodes)):
            if self.graph[node].op == "unsupported":
                self._makers[node] = step.index

    def _feed(self, symbol: int, *, is_filter: bool = False) -> Feed:
        if symbol in self.feeds:
            return self.feeds[symbol]
        batch, geometry = self._batch, self._recording.geometry(symbol)
        shape, share = batch.shape(symbol), batch.share(symbol)
        shape += (2,) * geometry.dtype.is_complex
        per_sample = share is not None or (batch.samples == 1 and symbol in self._recording.inputs)
        slot = sum(one.port.per_sample == per_sample for one in self.feeds.values())
        element, order = "f32", list(range(len(shape)))
        if per_sample:
            element = element_of(geometry.dtype)
            node = self.graph.add("input", [], shape, element=element, unique=True, name=f"x{slot}")
        else:
            order = [0, *order[2:], 1] if is_filter else order
            node = self.graph.add("parameter", [], shape, number=slot)
        value = Value.of(self.graph, node, shape, order).to(
            converted(geometry.dtype, torch.float32)
        )
        for one in self._trace.nodes_of(symbol):
            self._lowering.define(one, value)
        port = Port(
            symbol, geometry, shape, order, STORED[element], per_sample, share, batch.samples
        )
        self.feeds[symbol] = Feed(port, slot, node)
        return self.feeds[symbol]

    def _hand_over(self, step: Step, call: Call) -> None:
        for memory in step.taken:
            if memory in self._recording.inputs:
                feed = self._feed(memory)
                feed.gradient |= self._recording.given[memory].requires_grad
                feed.sparse = False
            self._give(memory, self._trace.is_connected(memory, step.index), owns=True)
        for symbol, carries in zip(call.operands, call.carrying, strict=True):
            taken = self._recording.memory(symbol) in step.taken
            if step.sources.get(symbol) == Stage.RUNTIME and not taken:
                self._give(symbol, carries)
        self.after.append(step.index)

    def _give(self, symbol: int, gradient: bool, *, owns: bool = False) -> None:
        """Makes a symbol's present value an output."""
        if symbol in self._recording.inputs and symbol not in self._written and not owns:
            return
        batch, geometry = self._batch, self._recording.geometry(symbol)
        if batch.counts_samples(symbol):
            call = next(one for one in self._recording.calls if symbol in one.results)
            what = f"{call.traits.title} with a sample's place in the batch"
            raise BlockedLayerError(call, [Obstacle(what, str(call.place), True)])
        value = self._lowering.read(self._trace.symbols[symbol])
        if isinstance(value, Tensor):
            value = Value.constant(self.graph, value)
        share, order = batch.share(symbol), value.order()
        node = value.dense(order, tiled=share is not None)
        stored = torch.int64 if is_integer(value.dtype) else torch.float32
        per_sample = not self.graph[node].shared
        port = Port(symbol, geometry, value.shape, order, stored, per_sample, share, batch.samples)
        output = Output(port, node, gradient and self.graph[node].element == "f32")
        if output not in self.outputs:
            self.outputs.append(output)
        self.after.append(Receive(self.outputs.index(output), owns))
