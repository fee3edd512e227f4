"""Follows the batch through a traced graph, to find the operators that would join its samples."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._torch_internals import tree_leaves

# Their `dim` only says where to move, add or measure an axis.
_HARMLESS_DIM = {"movedim", "permute", "squeeze", "stack", "sym_size", "unflatten", "unsqueeze"}
# They read only the type or the shape of their second tensor.
_ONE_OPERAND = {"expand_as", "reshape_as", "to", "type_as", "view_as"}


def _has_data_dependent_shape(node: Node) -> bool:
    examples = tree_leaves(node.meta.get("val"))
    return any(free_unbacked_symbols(x.shape) for x in examples if isinstance(x, Tensor))


class BatchAxis:
    def __init__(self, inputs: list[Node]) -> None:
        self._symbols: set[Any] = set()
        for node in inputs:
            self._symbols |= node.meta["val"].shape[0].node.expr.free_symbols

    def _is_in(self, size: object) -> bool:
        return isinstance(size, torch.SymInt | torch.SymFloat) and bool(
            size.node.expr.free_symbols & self._symbols
        )

    def of(self, node: object) -> list[int]:
        """The axes that grow with the batch, in a node's first tensor."""
        examples = tree_leaves(node.meta.get("val")) if isinstance(node, Node) else []
        shape = examples[0].shape if examples and isinstance(examples[0], Tensor) else ()
        return [axis for axis, size in enumerate(shape) if self._is_in(size)]

    def objection(self, node: Node, name: str, named: dict[str, Any]) -> str | None:
        """Why running a node on each sample alone is not the same, given its arguments by name."""
        own = self.of(node)
        if any(
            self._is_in(named[key].meta.get("val"))
            for key in ("other", "exponent")
            if isinstance(named.get(key), Node)
        ):
            return "with the size of the batch"
        if torch.Tag.nondeterministic_seeded in node.target.tags and not own:
            return (
                "with one random draw for the whole batch"
                if named.get("train", True) and named.get("p")
                else None
            )
        operands = node.all_input_nodes[: 1 if name in _ONE_OPERAND else None]
        if not own and any(map(self.of, operands)) and _has_data_dependent_shape(node):
            how = "by a mask, " if name == "index" else ""
            return f"{how}since the result's shape would depend on the data"
        if (
            len(own) > 1
            or (not own and any(map(self.of, operands)))
            or self._runs_along(node, name, named)
        ):
            return "across the samples of the batch, which only BatchNorm may join"
        return None

    def _runs_along(self, node: Node, name: str, named: dict[str, Any]) -> bool:
        first = tree_leaves(node.args)[0] if node.args else None
        axes = self.of(first)
        if not axes or name in _HARMLESS_DIM:
            return False
        assert isinstance(first, Node)
        shape = tree_leaves(first.meta["val"])[0].shape
        if name == "slice":
            return axes[0] == named["dim"] % len(shape) and str(node.meta["val"].shape) != str(
                shape
            )
        dims = [named.get("dim"), named.get("dims")]
        if name == "scaled_dot_product_attention":
            dims = [-2]
        elif name == "recurrent":
            dims = [int(named["batch_first"])]
        elif name in ("index_select", "gather"):  # They may pick from points that are folded in.
            dims = []
        return axes[0] in [dim % len(shape) for dim in tree_leaves(dims) if isinstance(dim, int)]
