"""Captures a model with torch.export, with no decompositions and a dynamic batch."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ._batch_axis import BatchAxis
from ._errors import UnsupportedModelError
from ._subject import Subject, describe_module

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
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.subject = subject

    def forward(self, inputs: list[Tensor]) -> Tensor:
        with _WholeRecurrences():
            return self.subject(*inputs)


def _own_name(path: str) -> str:
    return path.removeprefix("subject").removeprefix(".model").removeprefix(".")


def module_of(node: Node) -> tuple[str, str]:
    """The name of the innermost module around a node, and its description."""
    *_, (path, kind) = (node.meta.get("nn_module_stack") or {"": ("", "Module")}).values()
    return _own_name(path) or "model", describe_module(_own_name(path), kind.rpartition(".")[2])


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Export prints whole graphs when it fails, and warns of what our own checks cover."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _spell_out_squeezes(module: GraphModule) -> None:
    """Names the axes that go, so that a batch of one keeps its own."""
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
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is not torch.ops.overspill.recurrent.default:
            return target(*args, **kwargs)
        x, starts, *rest = args
        return torch.lstm(x, starts, *rest) if len(starts) == 2 else torch.gru(x, starts[0], *rest)


class Trace:
    """The graph of a subject in its current modes. With `any_length`, of other shapes if it can."""

    def __init__(self, subject: Subject, sample: Sequence[Tensor], *, any_length: bool) -> None:
        other = Dim.AUTO if any_length else Dim.STATIC
        shapes = [[Dim.DYNAMIC] + [other] * (x.dim() - 1) for x in sample]
        traced = _Traced(subject)
        try:
            with _quietly():
                program = torch.export.export(
                    traced, ([x.clone() for x in sample],), dynamic_shapes=(shapes,), strict=False
                )
        except Exception as failure:
            cause = subject.blame(failure)
            if "Constraints violated" in cause or "specialized" in cause:
                cause = (
                    "The model fixes that size: use x.size(0) as it is, and not in int(), "
                    "range(), a loop or NumPy"
                )
            raise UnsupportedModelError(
                "torch.export cannot capture the model for every size of batch. Branches and "
                f"shapes must not depend on the data, nor on that size. {cause}"
            ) from failure
        _spell_out_squeezes(program.graph_module)
        self.module = program.graph_module
        self.inputs: list[Node] = []
        self.names: dict[Node, str] = {}  # Of the placeholders that are not inputs.
        self.tensors: dict[Node, Tensor] = {}
        known = (
            program.constants
            | dict(traced.named_parameters(remove_duplicate=False))
            | dict(traced.named_buffers(remove_duplicate=False))
        )
        placeholders = self.module.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                self.inputs.append(node)
                continue
            self.names[node], self.tensors[node] = _own_name(spec.target), known[spec.target]
        self.batch = BatchAxis(self.inputs)
        self.output: Node = self.module.graph.output_node().args[0][0]

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Runs the graph in PyTorch, on the subject's own tensors."""
        given = self.tensors | dict(zip(self.inputs, inputs, strict=True))
        return _Replay(self.module).run(
            *[given[node] for node in self.module.graph.find_nodes(op="placeholder")]
        )[0]

    def size(self, node: Node, axis: int, inputs: Sequence[Tensor]) -> int:
        """Of an axis of a node's tensor, when the model gets these inputs."""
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
        """Those of the named operators."""
        return [
            node
            for node in self.module.graph.nodes
            if getattr(getattr(node.target, "overloadpacket", None), "__name__", "") in names
        ]
