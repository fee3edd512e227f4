"""Captures a model with torch.export, with no decompositions and a dynamic batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, statically_known_true
from torch.overrides import TorchFunctionMode

from .._errors import UNKNOWN_CAUSE, UnsupportedModelError
from .._frames import following_lines, stack
from .._threads import patched, quietly
from .._torch_internals import tracing_this_thread, tree_leaves, tree_map_only
from .batch_axis import BatchAxis
from .subject import Subject, describe_failure, describe_module, users_line

_LINE = "overspill_line"  # The key of a node's `meta` that has the user's line.

# Export unrolls a GRU or an LSTM to find its shapes, which is slow and fixes the length. So they
# are traced as this operator, which has their arguments and only a rule for shapes.
torch.library.define(
    "overspill::recurrent",
    "(Tensor x, Tensor[] starts, Tensor[] weights, bool has_biases, int layers, float p, "
    "bool train, bool bidirectional, bool batch_first) -> Tensor[]",
)


def _recurrent_shapes(x: Tensor, starts: list[Tensor], *rest: Any) -> list[Tensor]:
    width = starts[0].shape[2] * (2 if rest[-2] else 1)
    return [x.new_empty(*x.shape[:2], width), *(start.new_empty(start.shape) for start in starts)]


torch.library.register_fake("overspill::recurrent", _recurrent_shapes)


class _WholeRecurrences(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.gru, torch.lstm) and isinstance(args[3], bool):
            starts = [args[1]] if function is torch.gru else list(args[1])
            return tuple(torch.ops.overspill.recurrent(args[0], starts, *args[2:]))
        return function(*args, **(kwargs or {}))


class _Traced(torch.nn.Module):
    def __init__(self, subject: Subject, started: Callable[[list[Tensor]], object]) -> None:
        super().__init__()
        self.subject = subject
        self.started = started

    def forward(self, inputs: list[Tensor]) -> Tensor:
        self.started(inputs)
        with _WholeRecurrences():
            return self.subject(*inputs)


def _own_name(path: str) -> str:
    return path.removeprefix("subject").removeprefix(".model").removeprefix(".")


def module_of(node: Node) -> tuple[str, str]:
    """The name of the innermost module around a node, and its description."""
    *_, (path, kind) = (node.meta.get("nn_module_stack") or {"": ("", "Module")}).values()
    return _own_name(path) or "model", describe_module(_own_name(path), kind.rpartition(".")[2])


def place_of(node: Node) -> str:
    """A node's module, and the user's line that made it."""
    return module_of(node)[1] + str(node.meta.get(_LINE, ""))


@contextmanager
def _noting_lines() -> Iterator[None]:
    create_node = Graph.create_node

    def create(*args: Any, **kwargs: Any) -> Node:
        node = create_node(*args, **kwargs)
        if line := users_line((frame, frame.f_lineno) for frame in stack()):
            node.meta[_LINE] = line
        return node

    with patched(Graph, "create_node", create):
        yield


@contextmanager
def _keeping_containers(subject: Subject) -> Iterator[None]:
    """Restores the modules' lists and dicts, which export replaces by unshared copies."""
    saved: dict[int, tuple[Any, Any]] = {}
    waiting: list[Any] = [vars(module) for module in subject.modules()]
    while waiting:
        one = waiting.pop()
        if type(one) in (list, dict) and id(one) not in saved:
            saved[id(one)] = one, one.copy()
            waiting += one.values() if isinstance(one, dict) else one
    try:
        yield
    finally:
        for one, content in saved.values():
            one.clear()
            (one.update if isinstance(one, dict) else one.extend)(content)


class _Export:
    def __init__(self, subject: Subject, sample: Sequence[Tensor], *, any_length: bool) -> None:
        self._subject, self._sample = subject, sample
        other = Dim.AUTO if any_length else Dim.STATIC
        self._shapes = [[Dim.DYNAMIC] + [other] * (x.dim() - 1) for x in sample]
        self._batch_sizes: list[Any] = []  # Symbolic, of the latest run.
        self.module = _Traced(subject, self._started)

    def _started(self, inputs: list[Tensor]) -> None:
        self._batch_sizes = [x.shape[0] for x in inputs]

    def run(self) -> torch.export.ExportedProgram:
        self._batch_sizes = []
        inputs = [x.clone() for x in self._sample]
        # Export prints whole graphs when it fails, and warns of what our own checks cover.
        with quietly(), tracing_this_thread(), _noting_lines(), _keeping_containers(self._subject):
            return torch.export.export(
                self.module, (inputs,), dynamic_shapes=(self._shapes,), strict=False
            )

    def _has_fixed_the_batch(self) -> bool:
        return any(isinstance(size, int) or size.node.expr.is_number for size in self._batch_sizes)

    def _place_that_fixes_the_batch(self) -> str:
        place = self._subject.place()

        def visit(frame: FrameType | None) -> None:
            nonlocal place
            if frame and self._batch_sizes and not self._has_fixed_the_batch():
                place = self._subject.place(frame)

        with suppress(Exception), following_lines(visit):
            self.run()
        return place

    def explain(self, failure: Exception) -> str:
        subject = self._subject
        if isinstance(failure, UnsupportedModelError):
            return f"{subject.place_of(failure)}: {failure}"
        if subject.raised(failure) and isinstance(failure, GuardOnDataDependentSymNode):
            return (
                f"{subject.place_of(failure)} needs a tensor's values in Python, and a trace has "
                "none. Branches, shapes and axes must not depend on the data, nor on item() or "
                "tolist() of any tensor"
            )
        if subject.raised(failure):
            return (
                f"{subject.blame(failure)}. The eager model runs, and beyond that {UNKNOWN_CAUSE}"
            )
        if self._has_fixed_the_batch():
            return (
                f"{self._place_that_fixes_the_batch()} fixes the size of the batch; use x.size(0) "
                "as it is, and not in int(), range(), a loop or NumPy"
            )
        return f"it raises {describe_failure(failure)}. Beyond that {UNKNOWN_CAUSE}"


def _spell_out_squeezes(module: GraphModule) -> None:
    """Gives each squeeze explicit axes, so that it keeps the batch axis at a batch of one."""
    aten = torch.ops.aten
    for part in module.modules():
        for node in part.graph.nodes:
            packet = getattr(node.target, "overloadpacket", None)
            if packet is aten.squeeze or packet is aten.squeeze_:
                shape = node.args[0].meta["val"].shape
                asked = tree_leaves(node.args[1]) if len(node.args) > 1 else range(len(shape))
                gone = [axis for axis in asked if shape and statically_known_true(shape[axis] == 1)]
                node.target, node.args = packet.dims, (node.args[0], gone)


class _Replay(Interpreter):
    def __init__(self, module: GraphModule, values: dict[Node, Any] | None) -> None:
        super().__init__(module)
        self._values = values

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if self._values is not None:
            self._values[node] = tree_map_only(Tensor, Tensor.clone, result)
        return result

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is not torch.ops.overspill.recurrent.default:
            return target(*args, **kwargs)
        x, starts, *rest = args
        return torch.lstm(x, starts, *rest) if len(starts) == 2 else torch.gru(x, starts[0], *rest)


class Trace:
    """The FX graph of a subject in its current modes. `any_length` makes all sizes dynamic."""

    def __init__(self, subject: Subject, sample: Sequence[Tensor], *, any_length: bool) -> None:
        export = _Export(subject, sample, any_length=any_length)
        try:
            program = export.run()
        except Exception as failure:
            raise UnsupportedModelError(
                f"torch.export cannot capture the model: {export.explain(failure)}"
            ) from failure
        _spell_out_squeezes(program.graph_module)
        self.module = program.graph_module
        self.inputs: list[Node] = []
        self.names: dict[Node, str] = {}  # Of the placeholders that are not inputs.
        self.tensors: dict[Node, Tensor] = {}
        known = (
            program.constants
            | dict(export.module.named_parameters(remove_duplicate=False))
            | dict(export.module.named_buffers(remove_duplicate=False))
        )
        placeholders = self.module.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                self.inputs.append(node)
                continue
            self.names[node], self.tensors[node] = _own_name(spec.target), known[spec.target]
        self.batch = BatchAxis(self.inputs)
        self.output: Node = self.module.graph.output_node().args[0][0]

    def __call__(self, *inputs: Tensor, values: dict[Node, Any] | None = None) -> Tensor:
        """Runs the graph in PyTorch, on the subject's own tensors. `values` gets each node's."""
        given = self.tensors | dict(zip(self.inputs, inputs, strict=True))
        return _Replay(self.module, values).run(
            *[given[node] for node in self.module.graph.find_nodes(op="placeholder")]
        )[0]

    def size(self, node: Node, axis: int, inputs: Sequence[Tensor]) -> int:
        """The size of an axis of a node's tensor, when the model gets these inputs."""
        size = node.meta["val"].shape[axis]
        if isinstance(size, int):
            return size
        known = {
            symbol.node.expr: actual
            for own, x in zip(self.inputs, inputs, strict=True)
            for symbol, actual in zip(own.meta["val"].shape, x.shape, strict=True)
            if not isinstance(symbol, int) and symbol.node.expr.is_Symbol
        }
        return int(size.node.expr.subs(known))

    def nodes(self, *names: str) -> list[Node]:
        """The nodes that call one of these operators."""
        return [
            node
            for node in self.module.graph.nodes
            if getattr(getattr(node.target, "overloadpacket", None), "__name__", "") in names
        ]
