"""PyTorch's tensors at a batch of one, as strided views of the nodes' results.

A view costs nothing. Memory is rearranged only when a node needs its input in another order.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._errors import NoRuleError
from .graph import Graph, Json, Node

Shape = tuple[int, ...]
Order = Sequence[int]  # Axes, from the outermost in memory.
Operand: TypeAlias = "Value | float"

_LARGE_CONSTANT = 1 << 16  # Elements.
_MOST_AXES = 5
_DTYPES = {"i64": torch.int64, "bool": torch.bool}


def is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex) and dtype != torch.bool


def strides_for(shape: Sequence[int], order: Order) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def memory_order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def merge_axes(axes: Iterable[Sequence[int]], tensors: int = 1) -> list[list[int]]:
    """Merges adjacent (size, *strides) axes. Returns the sizes, then each tensor's strides."""
    merged: list[list[int]] = []
    for size, *strides in axes:
        if merged and merged[-1][1:] == [size * stride for stride in strides]:
            merged[-1] = [merged[-1][0] * size, *strides]
        elif size != 1:
            merged.append([size, *strides])
    if len(merged) > _MOST_AXES:
        raise NoRuleError(f"on over {_MOST_AXES} axes that are apart in memory")
    return [list(column) for column in zip(*(merged or [[1] * (tensors + 1)]), strict=True)]


@dataclass(frozen=True)
class Value:
    """`dtype` is what PyTorch sees. Integers are stored as i64, and all else as f32.

    Complex numbers have a last axis of their two parts, and only host tasks compute with them.
    """

    graph: Graph
    tensor: int
    shape: Shape
    strides: Shape
    offset: int = 0
    dtype: torch.dtype = torch.float32

    @staticmethod
    def of(graph: Graph, tensor: int, shape: Sequence[int], order: Order | None = None) -> "Value":
        strides = strides_for(shape, order or range(len(shape)))
        dtype = _DTYPES.get(graph[tensor].element, torch.float32)
        return Value(graph, tensor, tuple(shape), strides, 0, dtype)

    @staticmethod
    def constant(graph: Graph, values: Tensor) -> "Value":
        if values.is_complex():
            return Value.constant(graph, torch.view_as_real(values.resolve_conj())).to(values.dtype)
        distinct = values[tuple(slice(None if stride else 1) for stride in values.stride())]
        if distinct.numel() > _LARGE_CONSTANT and distinct.min() == distinct.max():
            distinct = distinct[(slice(1),) * distinct.dim()]  # As `zeros` of a sample's size.
        element, stored = ("i64", torch.int64) if is_integer(values.dtype) else ("f32", torch.float)
        numbers = distinct.detach().to(stored).flatten().tolist()
        tensor = graph.add("constant", [], distinct.shape, element=element, values=numbers)
        return Value.of(graph, tensor, distinct.shape).expand(values.shape).to(values.dtype)

    def full(self, shape: Sequence[int], number: float) -> "Value":
        """A constant of integers if this value has integers, and else of floats."""
        number = int(number) if self.is_integer else float(number)
        return Value.constant(self.graph, torch.tensor(number).expand(tuple(shape)))

    def like(self, other: Operand) -> "Value":
        """A number or a tensor, in this value's element type."""
        return other.to(self.dtype) if isinstance(other, Value) else self.full((), other)

    def to(self, dtype: torch.dtype) -> "Value":
        """Converts between floats and integers. For `bool`, the elements must be 0 or 1."""
        tensor = self.graph.convert(self.tensor, "i64" if is_integer(dtype) else "f32")
        return replace(self, tensor=tensor, dtype=dtype)

    def promote(self, *operands: Operand) -> list["Value"]:
        """The operands in their common type, by PyTorch's rules."""
        dtypes = [x.dtype if isinstance(x, Value) else torch.tensor(x).dtype for x in operands]
        exact = any(map(is_integer, dtypes)) and not any(one.is_floating_point for one in dtypes)
        common = replace(self, dtype=torch.int64 if exact else torch.float32)
        return [common.like(x) for x in operands]

    def make(
        self,
        op: str,
        inputs: Sequence[int],
        shape: Sequence[int],
        order: Order | None = None,
        /,
        **attributes: Any,
    ) -> "Value":
        """Adds a node whose result is dense in `order`."""
        tensor = self.graph.add(op, inputs, shape, order, **attributes)
        return Value.of(self.graph, tensor, shape, order)

    @property
    def node(self) -> Node:
        return self.graph[self.tensor]

    @property
    def is_integer(self) -> bool:
        return is_integer(self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def number(self) -> float | None:
        """What every element is, if that is known."""
        values = self.node.attributes.get("values", ())
        return values[0] if len(values) == 1 else None

    def viewed(self, view: Callable[[Tensor], Any]) -> Any:
        """The result or results of a PyTorch function that only makes views."""
        storage = torch.empty(self.node.elements, device="meta")
        result = view(storage.as_strided(self.shape, self.strides, self.offset))

        def adopt(one: Tensor) -> Value:
            return replace(
                self, shape=tuple(one.shape), strides=one.stride(), offset=one.storage_offset()
            )

        return adopt(result) if isinstance(result, Tensor) else [adopt(one) for one in result]

    def _view(self, view: Callable[[Tensor], Tensor]) -> "Value":
        result: Value = self.viewed(view)
        return result

    def expand(self, shape: Sequence[int]) -> "Value":
        return self._view(lambda x: x.expand(tuple(shape)))

    def permute(self, axes: Sequence[int]) -> "Value":
        return self._view(lambda x: x.permute(tuple(axes)))

    def move(self, source: int, destination: int) -> "Value":
        return self._view(lambda x: x.movedim(source, destination))

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "Value":
        cut = slice(start, start + length, step)
        return self._view(lambda x: x[(slice(None),) * (axis % self.rank) + (cut,)])

    def select(self, axis: int, index: int) -> "Value":
        return self._view(lambda x: x.select(axis, index))

    def unsqueeze(self, axis: int) -> "Value":
        return self._view(lambda x: x.unsqueeze(axis))

    def reshape(self, shape: Sequence[int]) -> "Value":
        try:
            return self._view(lambda x: x.view(tuple(shape)))
        except (RuntimeError, ValueError):
            dense = Value.of(self.graph, self.dense(), self.shape).to(self.dtype)
            return dense._view(lambda x: x.view(tuple(shape)))

    def distinct(self) -> "Value":
        """This value with each broadcast axis cut to a size of 1."""
        pairs = zip(self.shape, self.strides, strict=True)
        return replace(
            self, shape=tuple(size if stride else min(size, 1) for size, stride in pairs)
        )

    def order(self, innermost: Sequence[int] = ()) -> list[int]:
        """Its axes as they lie in memory, except that `innermost` come last."""
        last = [axis % self.rank for axis in innermost]
        return [axis for axis in memory_order(self.strides) if axis not in last] + last

    def _merged(self, order: Order) -> list[list[int]]:
        return merge_axes((self.shape[axis], self.strides[axis]) for axis in order)

    def _nearer(self, order: Order) -> "Value":
        """A copy in which as many of the outer axes are in `order` as one node can move."""
        for count in reversed(range(self.rank)):
            halfway = [
                *order[:count],
                *(axis for axis in self.order() if axis not in order[:count]),
            ]
            with suppress(NoRuleError):
                self._merged(halfway)
                return Value.of(self.graph, self.dense(halfway), self.shape, halfway).to(self.dtype)
        raise NoRuleError(f"on over {_MOST_AXES} axes that are apart in memory")

    def dense(self, order: Order | None = None, *, tiled: bool = False) -> int:
        """A tensor of just these elements in `order`. If `tiled`, each sample has its own copy."""
        if self.size == 0:
            raise NoRuleError("on an empty tensor")
        try:
            sizes, strides = self._merged(order or range(self.rank))
        except NoRuleError:
            return self._nearer(order or range(self.rank)).dense(order, tiled=tiled)
        spread = tiled and self.node.shared
        if strides == [1] and self.size == self.node.elements and not spread:
            return self.tensor
        once = self.distinct()
        # Fusion looks for `repeat`, which broadcasts floats along one axis.
        if once.size < self.size and not self.node.shared and not self.is_integer:
            packed = Value.of(self.graph, self.tensor, once.shape, order).expand(self.shape).strides
            lengths, gaps = merge_axes(
                (self.shape[axis], packed[axis]) for axis in order or range(self.rank)
            )
            if gaps.count(0) == 1:
                group, columns = lengths[gaps.index(0)], lengths[-1] if gaps[-1] else 1
                repeat: Json = {"group": group, "columns": columns, "scale": 1.0}
                return self.graph.add("repeat", [once.dense(order)], self.shape, order, **repeat)
        view: Json = {"sizes": sizes, "strides": strides, "offset": self.offset, "spread": spread}
        return self.graph.add("gather", [self.tensor], self.shape, order, **view)

    def scatter(self, shape: Shape, strides: Shape, at: Shape, offset: int, fill: float) -> "Value":
        """A dense tensor of `shape` and `strides`, filled but for this one at the strides `at`."""
        order = memory_order(at)
        sizes, gaps = merge_axes((self.shape[axis], at[axis]) for axis in order)
        view: Json = {"sizes": sizes, "strides": gaps, "offset": offset, "elements": prod(shape)}
        layout = memory_order(strides)
        y = self.make("scatter", [self.dense(order)], shape, layout, **view, fill=float(fill))
        return replace(y, strides=strides)

    def apply(
        self, function: str, a: float = 0, b: float = 0, *, detached: bool = False
    ) -> "Value":
        x = self.distinct()
        order = x.order()
        call: Json = {"function": function, "a": float(a), "b": float(b), "detached": detached}
        return self.make("function", [x.dense(order)], x.shape, order, **call).expand(self.shape)

    def detach(self) -> "Value":
        if self.is_integer or self.node.attributes.get("detached"):
            return self
        return self.apply("affine", 1, detached=True).to(self.dtype)

    def combine(self, function: str, other: Operand) -> "Value":
        """A function of two operands, with broadcasting. For "keep", the second is a mask."""
        both = [self, self.like(other)] if function == "keep" else self.promote(self, other)
        shape = tuple(torch.broadcast_shapes(*(x.shape for x in both)))
        pair = [x.expand(shape).distinct() for x in both]
        for x, number in ((pair[0], pair[1].number()), (pair[1], pair[0].number())):
            if number is not None and function in ("add", "multiply"):
                line = (1, number) if function == "add" else (number, 0)
                if line == (1, 0) or not x.is_integer:
                    return (x if line == (1, 0) else x.apply("affine", *line)).expand(shape)
        joint = tuple(map(max, pair[0].shape, pair[1].shape))
        lead = max(pair, key=lambda x: (x.size, not x.node.shared))
        order = lead.order() if lead.shape == joint else list(range(len(joint)))
        strides = [
            Value.of(self.graph, x.tensor, x.shape, order).expand(joint).strides for x in pair
        ]
        sizes, *marks = merge_axes(
            ((joint[axis], strides[0][axis], strides[1][axis]) for axis in order), 2
        )
        first, second = ([min(stride, 1) for stride in one] for one in marks)
        call = {"function": function, "sizes": sizes, "first": first, "second": second}
        element = "bool" if function in ("greater", "equal") else "f32"
        y = self.make(
            "combine", [x.dense(order) for x in pair], joint, order, element=element, **call
        )
        return y.expand(shape)

    def __add__(self, other: Operand) -> "Value":
        return self.combine("add", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.combine("multiply", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.combine("subtract", other) if isinstance(other, Value) else self + -other

    def __rsub__(self, number: float) -> "Value":
        return self.apply("affine", -1, number)

    def __neg__(self) -> "Value":
        return self * -1

    def __pow__(self, exponent: float) -> "Value":
        if not self.is_integer or not isinstance(exponent, int) or exponent < 0:
            return self.apply("power", exponent)
        rest = (self * self) ** (exponent // 2) if exponent > 1 else self.full(self.shape, 1)
        return rest * self if exponent % 2 else rest

    def __truediv__(self, other: Operand) -> "Value":
        return self * (other**-1 if isinstance(other, Value) else 1 / other)

    __radd__ = __add__
    __rmul__ = __mul__
