"""Runs a traced graph on one sample, and adds its operators to the runtime's graph.

What does not depend on the inputs or the weights is computed on the spot, by PyTorch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx

from .._capture.trace import Trace, module_of, place_of
from .._errors import NoRuleError
from .._operators import RULES
from .._operators.neighbours import nearest
from .._torch_internals import (
    DECOMPOSITIONS,
    HigherOrderOperator,
    OpOverload,
    schema_of,
    tree_leaves,
    tree_map,
    tree_map_only,
)
from .aliasing import Memory, mutates
from .graph import Graph
from .values import Value, is_integer

# They read only their first argument's shape and type.
_SHAPE_READERS = {
    "empty_like",
    "full_like",
    "new_empty",
    "new_full",
    "new_ones",
    "new_zeros",
    "ones_like",
    "sym_numel",
    "sym_size",
    "zeros_like",
}
_DEEPEST_DECOMPOSITION = 6


def _functional(op: Any) -> Any:
    """The out-of-place form of an in-place operator."""
    name = op.overloadpacket.__name__
    name = "__" + name[3:] if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, name, None)
    if packet is None:
        return op
    overload = op.name().partition(".")[2] or "default"
    return getattr(packet, overload if overload in packet.overloads() else packet.overloads()[0])


def _bind(op: Any, args: Any, kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """All the arguments that can be positional, by name, and the others that were given."""
    listed = [argument for argument in schema_of(op).arguments if not argument.kwarg_only]
    named = {
        one.name: args[place] if place < len(args) else kwargs.get(one.name, one.default_value)
        for place, one in enumerate(listed)
    }
    return named, {key: value for key, value in kwargs.items() if key not in named}


def _values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Value)]


def _without_data(tree: Any) -> Any:
    return tree_map_only(
        (Value, Tensor), lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), tree
    )


def _typed(op: Any, result: Any, example: Any) -> Any:
    """Gives each result PyTorch's type. Notes integers that were computed as floats."""
    if isinstance(result, list | tuple) and len(result) == len(example):
        return [_typed(op, *pair) for pair in zip(result, example, strict=True)]
    if not isinstance(result, Value):
        return result
    if is_integer(example.dtype) and result.dtype.is_floating_point:
        result.graph.rounded_operators.add(str(op))
    return result.to(example.dtype)


class Lowering:
    """An operator without a rule leaves an "unsupported" node, which matters only if it is used."""

    def __init__(self, trace: Trace, graph: Graph) -> None:
        self._trace = trace
        self._graph = graph
        self._memory = Memory(graph)
        self.place = ""  # The module and the user's line that are being lowered.
        self._depth = 0
        self.side_effects: list[int] = []  # Unsupported nodes that matter even if unused.
        self.norms: dict[int, str] = {}  # The calls that update running statistics, by their nodes.

    def run(self, state: dict[str, Value], inputs: list[Value]) -> Any:
        """`state` has the floats of the state_dict, by the names that the trace uses."""
        for node, name in self._trace.names.items():
            self._memory.define(node, state.get(name) or self._trace.tensors[node].detach())
        for node, value in zip(self._trace.inputs, inputs, strict=True):
            self._memory.define(node, value)
        return self._run_graph(self._trace.module)[0]

    def _run_graph(self, module: GraphModule, *, differentiable: bool = True) -> Any:
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self._memory.define(node, getattr(module, node.target))
            elif node.op == "call_function":
                if self._depth == 0:
                    self._graph.layer, self.place = module_of(node)[0], place_of(node)
                self._memory.define(node, self._run_node(node))
        results = map_arg(module.graph.output_node().args[0], self._memory.read)
        return results if differentiable else tree_map_only(Value, Value.detach, results)

    def _run_node(self, node: Node) -> Any:
        op = node.target
        args, kwargs = map_arg((node.args, node.kwargs), self._memory.read)
        if isinstance(op, HigherOrderOperator):
            return self._run_nested(node, args)
        if not isinstance(op, OpOverload):
            return op(*args, **kwargs)  # Python's arithmetic on sizes, or a choice among results.
        if not schema_of(op).returns:
            return None  # An assertion.
        if not mutates(node):
            result = self._run_operator(node, op, args, kwargs)
            self._note_norm(node, result)
            return result
        changed = self._trace.names.get(self._memory.base(node.args[0]))
        if changed and changed.endswith("num_batches_tracked"):
            return args[0]
        if changed and not changed.startswith("lifted_tensor"):  # That is a new `torch.tensor`.
            self.side_effects.append(
                self._unsupported(f"changing {changed} in place", [], ()).tensor
            )
            return args[0]
        result = self._run_operator(node, op, args, kwargs)
        if result.shape != args[0].shape:  # Such as squeeze_, which changes no element.
            return result
        self._memory.write(node.args[0], result)
        return result

    def _note_norm(self, node: Node, result: Any) -> None:
        named, _ = _bind(node.target, node.args, node.kwargs)
        if named.get("running_mean") and (named.get("training") or named.get("use_input_stats")):
            mean = self._trace.names.get(self._memory.base(named["running_mean"]))
            if mean and (values := _values_in(result)):
                self.norms[values[0].tensor] = mean.rpartition(".")[0]

    def _run_nested(self, node: Node, args: Any) -> Any:
        """A block under no_grad or autocast. All our arithmetic is in 32 bits."""
        name = node.target.name()
        if name not in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            return self._placeholders(node, name, NoRuleError(), args, {})
        place = next(place for place, arg in enumerate(args) if isinstance(arg, GraphModule))
        placeholders = args[place].graph.find_nodes(op="placeholder")
        self._memory.outer.update(zip(placeholders, node.args[place + 1 :], strict=True))
        return self._run_graph(args[place], differentiable=bool(args[0]))

    def _run_operator(self, node: Node, op: Any, args: Any, kwargs: Any) -> Any:
        name = op.overloadpacket.__name__
        random = torch.Tag.nondeterministic_seeded in op.tags
        if name in _SHAPE_READERS:
            args = (torch.zeros((), dtype=args[0].dtype).expand(args[0].shape), *args[1:])
        if not random and not _values_in((args, kwargs)):
            result = (
                op(args[0].clone(), *args[1:], **kwargs) if mutates(node) else op(*args, **kwargs)
            )
            return result.zero_() if "empty" in name else result
        pure = _functional(op) if mutates(node) else op
        title = f"{op.namespace}.{name}"
        try:
            named, _ = _bind(op, node.args, node.kwargs)
            objection = self._depth == 0 and self._trace.batch.objection(
                node, pure.overloadpacket.__name__, named
            )
            if objection and name != "topk":
                raise NoRuleError(objection)
            result = _typed(op, self._lower(node, op, pure, args, kwargs), node.meta["val"])
        except NoRuleError as refusal:
            return self._placeholders(node, title, refusal, args, kwargs)
        if not isinstance(result, list):
            return result
        return [
            self._placeholders(node, title, one, args, kwargs)[place]
            if isinstance(one, NoRuleError)
            else one
            for place, one in enumerate(result)
        ]

    def _lower(self, node: Node, op: Any, pure: Any, args: Any, kwargs: Any) -> Any:
        name = pure.overloadpacket.__name__
        named, keywords = _bind(
            op, *tree_map_only(Tensor, lambda x: Value.constant(self._graph, x), (args, kwargs))
        )
        if "out" in keywords:
            raise NoRuleError("with out=")
        if name == "topk":
            return nearest(node, self._memory.read, list(named.values()))
        if name in RULES:
            return RULES[name](pure, *named.values(), **keywords)
        if torch.Tag.nondeterministic_seeded in op.tags or self._depth == _DEEPEST_DECOMPOSITION:
            raise NoRuleError
        return self._decompose(pure, args, kwargs)

    def _decompose(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Tries the simpler operators that PyTorch can write this one with."""
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Value | Tensor)]

        def call(*given: Tensor) -> Any:
            rest = iter(given)
            own_args, own_kwargs = tree_map_only(
                (Value, Tensor), lambda _: next(rest), (args, kwargs)
            )
            return op(*own_args, **own_kwargs)

        table = {op: DECOMPOSITIONS[op]} if op in DECOMPOSITIONS else {}
        try:
            module = make_fx(call, table, tracing_mode="fake")(
                *[torch.empty(x.shape, dtype=x.dtype) for x in tensors]
            )
        except Exception as failure:
            raise NoRuleError from failure
        if any(node.target is op for node in module.graph.nodes):
            raise NoRuleError
        for node, tensor in zip(module.graph.find_nodes(op="placeholder"), tensors, strict=True):
            self._memory.define(node, tensor)
        first = len(self._graph.nodes)
        self._depth += 1
        result = self._run_graph(module)
        self._depth -= 1
        if any(new.op == "unsupported" for new in self._graph.nodes[first:]):
            raise NoRuleError
        return result

    def _placeholders(
        self, node: Node, title: str, refusal: NoRuleError, args: Any, kwargs: Any
    ) -> Any:
        """Stand-ins for an unsupported node's results, so that later ones are reported too."""
        try:
            examples = node.target(*_without_data(args), **_without_data(kwargs))
        except Exception:  # Its shape depends on the data.
            examples = node.meta["val"]
        operands = [value.tensor for value in _values_in((args, kwargs))]
        what = f"{title} {refusal}".strip()

        def stand_in(example: Any) -> Any:
            if not isinstance(example, Tensor):
                self.side_effects.append(self._unsupported(what, operands, ()).tensor)
                return 1
            shape = tuple(size if isinstance(size, int) else 1 for size in example.shape)
            return self._unsupported(what, operands, shape).to(example.dtype)

        return tree_map(stand_in, examples)

    def _unsupported(self, what: str, operands: list[int], shape: tuple[int, ...]) -> Value:
        tensor = self._graph.add(
            "unsupported", operands, shape, unique=True, what=what, place=self.place
        )
        return Value.of(self._graph, tensor, shape)
