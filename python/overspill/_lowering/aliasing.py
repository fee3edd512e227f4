"""Lowers in-place operators and writes through views, which the runtime's graph lacks."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.multiprocessing.reductions import StorageWeakRef

from .._capture.operators import traits_of
from .graph import Graph
from .values import Value, memory_order, strides_for


class Memory:
    """Each node's value: a Value, or what is known on import, such as a constant tensor or a size.

    Nodes that share a storage in PyTorch have the first of them as their base. A write through any
    view updates the base, and the other views are rebuilt from it when they are next read.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._values: dict[Node, Any] = {}
        self._bases: dict[StorageWeakRef, Node] = {}
        self._views: dict[Node, list[Node]] = {}
        self._stale: set[Node] = set()

    def base(self, node: Node) -> Node:
        example = node.meta.get("val")
        if not isinstance(example, Tensor):
            return node
        return self._bases.setdefault(StorageWeakRef(example.untyped_storage()), node)

    def define(self, node: Node, value: Any) -> None:
        self._values[node] = value
        self._stale.discard(node)
        if (base := self.base(node)) is not node:
            self._views.setdefault(base, []).append(node)

    def read(self, node: Node) -> Any:
        if node in self._stale:
            self._stale.remove(node)
            self._values[node] = self._take(self.base(node), self._geometry(node))
        return self._values[node]

    def write(self, node: Node, value: Any) -> None:
        base = self.base(node)
        part, whole = self._geometry(node), self._geometry(base)
        self._values[base] = value if _same_place(part, whole) else self._put(base, part, value)
        self._stale.update(self._views.get(base, ()))

    def _geometry(self, node: Node) -> Any:
        """A tensor without data that lies in its base as the node does."""
        if isinstance(node.meta["val"], Tensor) and self.base(node) is node:
            shape = self._values[node].shape
            strides = strides_for(shape, memory_order(node.meta["val"].stride()))
            return torch.empty_strided(shape, strides, device="meta")
        parent = self._geometry(node.args[0])
        keeps_place = ("to", "type_as", "contiguous", "dropout", "feature_dropout", "detach")
        if node.target is not operator.getitem and (
            traits_of(node.target).writes or node.target.overloadpacket.__name__ in keeps_place
        ):
            return parent

        def plain(argument: Node) -> Any:
            value = self._values[argument]
            return (
                torch.empty(value.shape, device="meta")
                if isinstance(value, Value | Tensor)
                else value
            )

        return node.target(parent, *map_arg(node.args[1:], plain), **node.kwargs)

    def _take(self, base: Node, part: Tensor) -> Any:
        value, whole = self._values[base], self._geometry(base)
        if _same_place(part, whole):
            return value
        place = tuple(part.shape), part.stride(), part.storage_offset()
        if isinstance(value, Tensor):
            return _laid_out(value, whole).as_strided(*place)
        return Value(self._graph, value.dense(memory_order(whole.stride())), *place, value.dtype)

    def _put(self, base: Node, part: Tensor, new: Any) -> Any:
        old, whole = self._values[base], self._geometry(base)
        if isinstance(old, Tensor) and isinstance(new, Tensor):
            result = _laid_out(old, whole)
            result.as_strided(part.shape, part.stride(), part.storage_offset()).copy_(new)
            return result
        old, new = (
            Value.constant(self._graph, x) if isinstance(x, Tensor) else x for x in (old, new)
        )

        def placed(x: Value, elsewhere: float) -> Value:
            place = part.stride(), part.storage_offset()
            return x.scatter(tuple(whole.shape), whole.stride(), *place, elsewhere)

        result = placed(new, 0)
        if part.numel() < whole.numel():
            outside = placed(Value.constant(self._graph, torch.zeros(()).expand(new.shape)), 1)
            result += old.combine("keep", outside)
        return result.to(old.dtype)


def _same_place(part: Tensor, whole: Tensor) -> bool:
    return bool(part.shape == whole.shape and part.stride() == whole.stride())


def _laid_out(values: Tensor, geometry: Tensor) -> Tensor:
    return torch.empty_strided(geometry.shape, geometry.stride(), dtype=values.dtype).copy_(values)
