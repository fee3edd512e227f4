"""Builds the graph that the runtime reads, in the format of docs/model-files.md."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import UnsupportedModelError

Json = dict[str, Any]

_MOST_NAMED = 8
_LEAVES = ("parameter", "constant", "input")  # They have a number in the file, but are no nodes.
_EXACT_ON_INTEGERS = ("combine", "concat", "gather", "lookup", "max", "put_rows", "scatter", "sum")
_TAKES_ANY_ELEMENTS = ("convert", "edge_features", "farthest_points", "host", "sort")
_FIRST_DRAW_KEY = 1 << 30  # Beyond those of dropouts.
_BATCH_FIRST = "inputs have the batch first, so check batch_first"
_REMEDIES = {
    "_loss": "leave the labels out of the inputs, and pass them as the target",
    "gru across": _BATCH_FIRST,
    "lstm across": _BATCH_FIRST,
    "stays on in evaluation": "pass training=self.training",
}


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[int, ...]
    attributes: Json
    shape: tuple[int, ...]  # For one sample.
    layout: tuple[int, ...]  # The axes in memory, from the outermost. Empty for row-major.
    element: str
    shared: bool  # The batch has one result, not one for each sample.
    layer: str
    fp32: bool = False  # Its result has 32 bits in mixed precision too.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def _finite_or_text(value: object) -> object:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _refusal(what: str, places: list[str]) -> str:
    others = f" and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
    remedy = next((f"; {text}" for sign, text in _REMEDIES.items() if sign in what), "")
    return f"{what}, in {', '.join(places[:_MOST_NAMED])}{others}{remedy}"


def describe_refusals(found: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each operator, from pairs of an operator and a place."""
    places: dict[str, dict[str, None]] = {}
    for what, place in found:
        places.setdefault(what, {})[place] = None
    return [_refusal(what, list(own)) for what, own in places.items()]


class Graph:
    """A list of nodes. A tensor is known by the number of the node that makes it."""

    def __init__(self, *, without_dropout: bool = False) -> None:
        self.without_dropout = without_dropout  # Every random mask is replaced by its mean.
        self.training = True
        self.layer = ""
        self.fp32 = False  # For the nodes that are added.
        self.rounded_operators: set[str] = set()  # They compute integers in floats.
        self.nodes: list[Node] = []
        self._known: dict[object, int] = {}

    def __getitem__(self, tensor: int) -> Node:
        return self.nodes[tensor]

    def add(
        self,
        op: str,
        inputs: Sequence[int],
        shape: Sequence[int],
        layout: Sequence[int] | None = None,
        /,
        *,
        element: str = "f32",
        unique: bool = False,
        **attributes: Any,
    ) -> int:
        """Appends a node, or returns an earlier one that does the same, unless it is `unique`."""
        if op in _EXACT_ON_INTEGERS:
            element = "i64" if element == "f32" and self[inputs[0]].element == "i64" else element
        elif op not in _TAKES_ANY_ELEMENTS:
            inputs = [self.convert(one, "f32") for one in inputs]
        key = (self.training, self.fp32, op, *inputs, math.prod(shape), element, repr(attributes))
        if unique or key not in self._known:
            per_sample = (
                op == "input" or attributes.get("spread") or attributes.get("shared") is False
            )
            shared = op == "sum_samples" or not (
                per_sample or any(not self[one].shared for one in inputs)
            )
            order = () if not layout or list(layout) == sorted(layout) else tuple(layout)
            self._known[key] = len(self.nodes)
            self.nodes.append(
                Node(
                    op,
                    tuple(inputs),
                    attributes,
                    tuple(shape),
                    order,
                    element,
                    shared,
                    self.layer,
                    self.fp32,
                )
            )
        return self._known[key]

    def unsupported(
        self, what: str, place: str, operands: Sequence[int] = (), shape: Sequence[int] = ()
    ) -> int:
        return self.add("unsupported", operands, shape, unique=True, what=what, place=place)

    def convert(self, tensor: int, to: str) -> int:
        """The tensor as "f32" or "i64". A "bool" is stored as floats already."""
        node = self[tensor]
        if node.element == to or (node.element, to) == ("bool", "f32"):
            return tensor
        if node.op == "convert" and self[node.inputs[0]].element in ("i32", "bool"):
            return self.convert(node.inputs[0], to)
        if node.op == "constant" and to == "f32":
            values = np.array(node.attributes["values"]).astype(np.float32).tolist()
            return self.add("constant", [], node.shape, values=values)
        return self.add("convert", [tensor], node.shape, node.layout, element=to, to=to)

    def needed(self, results: Iterable[int]) -> set[int]:
        needed = set(results)
        for tensor in reversed(range(len(self.nodes))):
            if tensor in needed:
                needed.update(self[tensor].inputs)
        return needed

    def refusals(self, tensors: Iterable[int]) -> list[str]:
        """A line for each unsupported operator among these nodes."""
        nodes = [self[one].attributes for one in sorted(tensors) if self[one].op == "unsupported"]
        return describe_refusals((one["what"], one["place"]) for one in nodes)

    def in_order(self, results: Sequence[int]) -> list[int]:
        """The nodes that `results` need. Refuses the model if any of them is unsupported.

        A node that reads only weights is placed just before its first use. A parameter is updated
        when the backward pass returns to that node, and its gradient takes memory until then.
        """
        needed = self.needed(results)
        if lines := self.refusals(needed):
            raise UnsupportedModelError("\n  ".join(["Overspill does not support:", *lines]))
        order: dict[int, None] = {}

        def place(tensor: int) -> None:
            if tensor not in order and self[tensor].op != "input":
                for operand in self[tensor].inputs:
                    place(operand)
                order[tensor] = None

        for tensor in [*(one for one in sorted(needed) if not self[one].shared), *results]:
            place(tensor)
        return list(order)

    def describe(
        self,
        state: Json,
        inputs: list[int],
        targets: list[int],
        results: dict[str, Json],
        outputs: list[Json],
        side_effects: Iterable[int],
    ) -> str:
        """The model file's JSON. `state` has its parameters, and each result has its "value"."""
        order = self.in_order(
            [*(one["value"] for one in (*results.values(), *outputs)), *side_effects]
        )
        constants = [one for one in order if self[one].op == "constant"]
        nodes = [one for one in order if self[one].op not in _LEAVES]
        listed = [*constants, *inputs, *targets, *nodes]
        numbers = {one: self[one].attributes.get("number") for one in order}
        numbers |= {one: number for number, one in enumerate(listed, len(state["parameters"]))}
        keys = self._dropout_keys(nodes, len(inputs) + len(targets))
        draws = (one for one in nodes if self[one].op == "random")
        keys |= {one: key for key, one in enumerate(draws, _FIRST_DRAW_KEY)}

        def constant(node: Node) -> Json:
            values = map(_finite_or_text, node.attributes["values"])
            return {"element": node.element, "values": list(values)}

        def given(node: Node) -> Json:
            return {**node.attributes, "element": node.element, "shape": node.shape or [1]}

        def computed(tensor: int) -> Json:
            node = self[tensor]
            attributes = node.attributes | ({"key": keys[tensor]} if tensor in keys else {})
            return (
                {
                    "op": node.op,
                    "layer": node.layer,
                    "inputs": [numbers[one] for one in node.inputs],
                    "attributes": {name: _finite_or_text(one) for name, one in attributes.items()},
                    "shape": node.shape or [1],
                }
                | ({"layout": node.layout} if node.layout else {})
                | ({"fp32": True} if node.fp32 else {})
            )

        def numbered(result: Json) -> Json:
            return result | {"value": numbers[result["value"]]}

        description = {
            "version": 3,
            **state,
            "constants": [constant(self[one]) for one in constants],
            "inputs": [given(self[one]) for one in inputs],
            "targets": [given(self[one]) for one in targets],
            "nodes": [computed(one) for one in nodes],
            **{mode: numbered(one) for mode, one in results.items()},
            **({"outputs": list(map(numbered, outputs))} if outputs or not results else {}),
        }
        return json.dumps(description, separators=(",", ":"), allow_nan=False)

    def _dropout_keys(self, nodes: list[int], inputs: int) -> dict[int, int]:
        """Each dropout's key is the count of tensors that release 1 made before it.

        Any distinct keys would do, but with these a seed draws the masks that it drew then,
        except after the operators that docs/python.md lists.
        """
        read = {operand for one in nodes for operand in self[one].inputs}
        count = inputs + sum(self[one].op == "input" and self[one].element != "f32" for one in read)
        stored: set[object] = set()  # A parameter or a constant counted once.
        keys = {}
        for tensor in nodes:
            made, operands = _in_release1(self[tensor], [self[one] for one in self[tensor].inputs])
            stored |= {one.attributes["number"] for one in operands if one.op == "parameter"}
            stored |= {tuple(one.attributes["values"]) for one in operands if one.op == "constant"}
            if self[tensor].op == "dropout":
                keys[tensor] = count + len(stored) + 1
            count += made
        return keys


def _in_release1(node: Node, inputs: list[Node]) -> tuple[int, list[Node]]:
    """How many tensors release 1 made for a node, and the inputs that were tensors there."""
    op, sizes = node.op, node.attributes
    if op == "convolution" and (sizes["transposed"] or sizes["groups"] > 1):
        return (1 if sizes["transposed"] else len(inputs)), inputs
    if op == "combine" and sizes["function"] in ("add", "multiply"):
        return 1, [one for one in inputs if one.op != "constant" or one.elements > 1]
    weights = inputs[:1] if op == "lookup" else inputs[1:]
    is_layer = op in ("linear", "lookup", "convolution")
    if op != "batch_norm" and not (is_layer and all(one.op == "parameter" for one in weights)):
        return {"convert": 0, "dropout": 2, "edge_features": 2, "neighbours": 3}.get(op, 1), inputs
    if op not in ("linear", "lookup"):
        return 1, []
    columns = sizes["columns" if op == "lookup" else "inputs"]
    slices = math.ceil(weights[0].elements // columns / max((8 << 20) // columns, 1))
    return (2 * slices - 1 if op == "lookup" else slices + (slices > 1)), []
