"""Runs a traced graph on one sample, and adds its operators to the runtime's graph.

What does not depend on the inputs or the weights is computed on the spot, by PyTorch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx

from .._capture.autocast import converted
from .._capture.draws import DRAWS
from .._capture.operators import bind, traits_of
from .._capture.trace import place_of
from .._errors import NoRuleError
from .._operators import RULES
from .._operators.draws import random_numbers
from .._operators.reductions import over_samples
from .._torch_internals import (
    DECOMPOSITIONS,
    OpOverload,
    schema_of,
    tree_leaves,
    tree_map,
    tree_map_only,
    without_autocast,
)
from .aliasing import Memory
from .graph import Graph
from .host_tasks import Fallback
from .values import Value, is_integer

_DEEPEST_DECOMPOSITION = 6
# What a rule may raise on shapes that it was not written for.
LOWERING_FAILURES = (NoRuleError, RuntimeError, ValueError, IndexError, TypeError)


def _functional(op: Any) -> Any:
    """The out-of-place form of an in-place operator."""
    packet = getattr(torch.ops.aten, traits_of(op).name, None)
    if packet is None:
        return op
    overload = op.name().partition(".")[2] or "default"
    return getattr(packet, overload if overload in packet.overloads() else packet.overloads()[0])


def _values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Value)]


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
    """An operator without a rule goes to the `fallback`, or else leaves an "unsupported" node.

    Such a node matters only if it is used.

    With `sums_samples`, a sum or a mean over the batch is lowered for the trace's own batch size.
    With `fp32`, every result has 32 bits in mixed precision too.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        sums_samples: bool = False,
        fp32: bool = False,
        fallback: Fallback | None = None,
    ) -> None:
        self._fallback = fallback
        self._graph = graph
        self._sums_samples, self._fp32 = sums_samples, fp32
        self._memory = Memory(graph)
        self.define, self.read = self._memory.define, self._memory.read
        self._place = ""  # The module and the user's line that are being lowered.
        self._depth = 0

    def run(self, nodes: list[Node]) -> None:
        """Lowers the nodes of one call. What they read must have been defined or run."""
        place = place_of(nodes[0])
        self._graph.layer, self._place = place.module or "model", str(place)
        self._graph.fp32 = self._fp32 or nodes[0].meta["fp32"]
        with without_autocast():
            for node in nodes:
                self.define(node, self._run_node(node))
        self._graph.fp32 = self._fp32

    def _run_node(self, node: Node) -> Any:
        def operand(one: Node) -> Any:
            value = self.read(one)
            return value.detach() if one in node.meta.get("cut", ()) else value

        op = node.target
        args, kwargs = map_arg((node.args, node.kwargs), operand)
        if not isinstance(op, OpOverload):
            return op(*args, **kwargs)  # A choice among results.
        if not schema_of(op).returns:
            return None  # An assertion.
        result = self._run_operator(node, op, args, kwargs)
        if traits_of(op).writes and result.shape == args[0].shape:  # Not the likes of squeeze_.
            self._memory.write(node.args[0], result)
        return result

    def _run_operator(self, node: Node, op: Any, args: Any, kwargs: Any) -> Any:
        traits, objection = traits_of(op), node.meta.get("objection")
        if traits.unread == 0:
            args = (torch.zeros((), dtype=args[0].dtype).expand(args[0].shape), *args[1:])
        if not traits.random and not objection and not _values_in((args, kwargs)):
            result = (
                op(args[0].clone(), *args[1:], **kwargs) if traits.writes else op(*args, **kwargs)
            )
            result = tree_map_only(
                Tensor, lambda x: x.to(converted(x.dtype, torch.float32)), result
            )
            return result.zero_() if "empty" in traits.name else result
        samples = node.meta.get("sums") if self._sums_samples else None
        try:
            if objection and not samples:
                raise NoRuleError(objection)
            result = self._lower(node, op, _functional(op) if traits.writes else op, args, kwargs)
            if samples:
                result = over_samples(result, 1 / samples if traits.name == "mean" else 1)
            result = _typed(op, result, node.meta["val"])
        except NoRuleError as refusal:
            return self._without_rule(node, refusal, args, kwargs)
        if not isinstance(result, list):
            return result
        used = {user.args[1] for user in node.users if user.users}
        return [
            (self._without_rule if place in used else self._placeholders)(node, one, args, kwargs)[
                place
            ]
            if isinstance(one, NoRuleError)
            else one
            for place, one in enumerate(result)
        ]

    def _lower(self, node: Node, op: Any, pure: Any, args: Any, kwargs: Any) -> Any:
        name = traits_of(pure).name
        tensors = [x for x in tree_leaves((args, kwargs, node.meta["val"])) if hasattr(x, "dtype")]
        if any(x.dtype.is_complex for x in tensors):
            raise NoRuleError("with complex numbers")
        named, keywords = bind(
            op, *tree_map_only(Tensor, lambda x: Value.constant(self._graph, x), (args, kwargs))
        )
        if name in DRAWS and "shapes" in node.meta:
            draw, shape = DRAWS[name](named | keywords), node.meta["shapes"][0]
            return random_numbers(self._graph, draw, shape, shared=node.meta["shared"])
        if name in RULES:
            return RULES[name](pure, *named.values(), **keywords)
        if name == "function" or traits_of(op).random or self._depth == _DEEPEST_DECOMPOSITION:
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
            self.define(node, tensor)
        first = len(self._graph.nodes)
        self._depth += 1
        try:
            for node in module.graph.nodes:
                if node.op == "get_attr":
                    self.define(node, getattr(module, node.target))
                elif node.op == "call_function":
                    self.define(node, self._run_node(node))
        finally:
            self._depth -= 1
        if any(new.op == "unsupported" for new in self._graph.nodes[first:]):
            raise NoRuleError
        return map_arg(module.graph.output_node().args[0], self.read)

    def _without_rule(self, node: Node, refusal: NoRuleError, args: Any, kwargs: Any) -> Any:
        if self._fallback and "call" in node.meta and not node.meta["objection"]:
            operands = map_arg(node.meta["operands"], self.read)
            try:
                results = self._fallback.lower(self._graph, node.meta["call"], operands, refusal)
                return results if isinstance(node.meta["val"], list) else results[0]
            except NoRuleError as better:
                refusal = better
        return self._placeholders(node, refusal, args, kwargs)

    def _placeholders(self, node: Node, refusal: NoRuleError, args: Any, kwargs: Any) -> Any:
        """Stand-ins for an unsupported node's results, so that later ones are reported too."""
        operands = [value.tensor for value in _values_in((args, kwargs))]
        what = f"{node.meta.get('title') or traits_of(node.target).title} {refusal}".strip()
        shapes = iter(node.meta.get("shapes") or [x.shape for x in tree_leaves(node.meta["val"])])

        def stand_in(example: Tensor) -> Value:
            shape = next(shapes)
            tensor = self._graph.unsupported(what, self._place, operands, shape)
            return Value.of(self._graph, tensor, shape).to(example.dtype)

        return tree_map(stand_in, node.meta["val"])
