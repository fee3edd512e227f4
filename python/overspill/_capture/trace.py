"""A recording as an FX graph for one sample, which is what the lowering reads."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .._torch_internals import schema_of
from .batch_axis import BatchAxis
from .places import Place
from .recording import Call, Geometry, Recording, with_operands

_WIDE = (torch.float32, torch.float64)
_CONVERSIONS = ("to", "_to_copy", "type_as")
_JOINS = ("cat", "concat", "stack", "where")
_FP32_NORMS = ("layer_norm", "rms_norm")


def place_of(node: Node) -> Place:
    place: Place = node.meta["place"]
    return place


class Trace:
    """A node's `meta` has these, where they apply:

    - val: its result without data. Results that share memory in PyTorch do so here. It has no
      floats of 16 bits.
    - place, objection: as the recording and the batch's axis give them.
    - shapes: of its results, for one sample.
    - call, title, operands: its index in the recording, its name and what it reads.
    - shared: whether its results lack the batch.
    - fp32: whether its results keep 32 bits in mixed precision.
    - sums: the number of samples, if the call only adds them up.
    - cut: the inputs that get no gradient from it, although one could reach what made them.
    """

    def __init__(
        self, recording: Recording, batch: BatchAxis, narrow: torch.dtype | None = None
    ) -> None:
        """With `narrow`, only the calls for which autocast asked for that type get 16 bits."""
        self.recording, self.batch, self._narrow = recording, batch, narrow
        self.graph = Graph()
        self.symbols: dict[int, Node] = {}  # The node that made each.
        self.calls: list[list[Node]] = []  # Each one's own node, and any that pick its results.
        self._nodes: dict[int, list[Node]] = {}  # That one, and each call that wrote to it since.
        self._storages: dict[int, Tensor] = {}
        # The call from which on each memory has been computed from trained tensors.
        self._connected = {one: -1 for one, x in recording.given.items() if x.requires_grad}
        self._from_inputs = set(recording.inputs)
        for symbol in recording.given:
            self._define(symbol, self.graph.placeholder(f"given{symbol}"))
        for index, call in enumerate(recording.calls):
            self.calls.append(self._add(index, call))
            if not self._from_inputs.isdisjoint(call.read):
                self._from_inputs.update(call.results)

    def nodes_of(self, symbol: int) -> list[Node]:
        return self._nodes[symbol]

    def is_connected(self, symbol: int, index: int) -> bool:
        """Whether a gradient could get from a symbol to a trained tensor, before that call."""
        return self._connected.get(self.recording.memory(symbol), index) < index

    def _geometry(self, symbol: int) -> Geometry:
        return self.recording.geometry(symbol).converted(torch.float32)

    def _define(self, symbol: int, node: Node) -> None:
        geometry, memory = self._geometry(symbol), self.recording.memory(symbol)
        if memory == symbol and symbol not in self._storages:
            self._storages[symbol] = geometry.without_data()
        storage = self._storages[memory].untyped_storage()
        example = torch.empty(0, dtype=geometry.dtype, device="meta")
        node.meta["val"] = example.set_(storage, geometry.offset, geometry.shape, geometry.strides)
        self.symbols.setdefault(symbol, node)
        self._nodes.setdefault(symbol, []).append(node)

    def _operands(self, call: Call) -> list[Any]:
        return [
            self._geometry(symbol)._replace(shape=self.batch.shape(symbol)).zeros()
            if place == call.traits.unread
            else self._nodes[symbol][-1]
            for place, symbol in enumerate(call.operands)
        ]

    def _add(self, index: int, call: Call) -> list[Node]:
        op, operands = call.op, self._operands(call)
        args, kwargs = with_operands(self.batch.arguments(index), operands)
        if call.traits.name == "squeeze":  # At a batch of one, it would drop the batch's axis too.
            shape = self.recording.geometry(call.operands[0]).shape
            asked = call.named.get("dim", range(len(shape)))
            axes = [asked] if isinstance(asked, int) else asked
            op = torch.ops.aten.squeeze.dims
            args = [operands[0], [axis for axis in axes if shape and shape[axis] == 1]]
        node = self.graph.call_function(op, tuple(args), kwargs)
        node.meta |= {"place": call.place, "objection": self.batch.objections.get(index)}
        node.meta["cut"] = self._cut(index, call, operands)
        node.meta["shapes"] = list(map(self.batch.shape, call.results))
        node.meta |= {"call": index, "operands": operands, "title": call.title}
        node.meta["shared"] = self.batch.samples > 1 and not any(
            map(self.batch.share, call.results)
        )
        node.meta["fp32"] = self._keeps_fp32(call)
        if index in self.batch.sums:
            node.meta["sums"] = self.batch.samples
        returns = schema_of(op).returns
        if len(returns) == 1 and isinstance(returns[0].type, torch.TensorType):
            self._define(call.results[0], node)
            return [node]
        parts = []
        for place, symbol in enumerate(call.results):
            parts.append(self.graph.call_function(operator.getitem, (node, place)))
            parts[-1].meta["place"] = call.place
            self._define(symbol, parts[-1])
        node.meta["val"] = [part.meta["val"] for part in parts]
        return [node, *parts]

    def _keeps_fp32(self, call: Call) -> bool:
        """The runtime's own rules leave out these cases, which only PyTorch's operators show."""
        recording, name, casting = self.recording, call.traits.name, call.casting
        results = {recording.geometry(one).dtype for one in call.results}
        if self._narrow and casting.narrow != self._narrow:
            return any(one.is_floating_point for one in results)
        if results.isdisjoint(_WIDE):
            return False
        if casting.is_off or casting.narrow:
            return True
        if name in _CONVERSIONS:
            return bool(recording.geometry(call.operands[0]).dtype.is_floating_point)
        if torch.Tag.pointwise in call.op.tags or name in _JOINS:
            return any(map(self._promotes, call.read))
        return name in _FP32_NORMS

    def _promotes(self, symbol: int) -> bool:
        """Whether it is a weight or a constant that makes an element-wise result 32 bits wide."""
        shape, _, _, dtype = self.recording.geometry(symbol)
        return symbol not in self._from_inputs and dtype == torch.float32 and len(shape) > 0

    def _cut(self, index: int, call: Call, operands: list[Any]) -> set[Node]:
        """Cutting only where a gradient would arrive leaves a block under no_grad free to fuse."""
        loose = {
            node
            for node, symbol, carries in zip(operands, call.operands, call.carrying, strict=True)
            if isinstance(node, Node)
            and not carries
            and node.meta["val"].is_floating_point()
            and self.is_connected(symbol, index)
        }
        if loose or any(call.carrying):
            for symbol in call.results:
                self._connected.setdefault(self.recording.memory(symbol), index)
        return loose if any(call.carrying) else set()
