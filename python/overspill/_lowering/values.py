"""PyTorch's tensors at a batch of one, as strided views of what steps make.

A view costs nothing. Memory is rearranged only when a step needs another order than it finds.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._errors import NoRuleError
from .graph import Constant, Step, Steps

Shape = tuple[int, ...]
Order = Sequence[int]  # Axes, from the outermost in memory.
Operand: TypeAlias = "Value | float"

_MOST_AXES = 5


def strides_for(shape: Sequence[int], order: Order) -> Shape:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def memory_order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def merge_axes(axes: Iterable[Sequence[int]], tensors: int = 1) -> list[list[int]]:
    """Joins neighbours among (size, *strides). Returns the sizes, then each tensor's strides."""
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
    """Integers and truth values are stored as floats too; `dtype` is what PyTorch sees."""

    steps: Steps
    tensor: int
    shape: Shape
    strides: Shape
    offset: int = 0
    dtype: torch.dtype = torch.float32

    @staticmethod
    def of(steps: Steps, tensor: int, shape: Sequence[int], order: Order | None = None) -> "Value":
        return Value(steps, tensor, tuple(shape), strides_for(shape, order or range(len(shape))))

    @staticmethod
    def constant(steps: Steps, values: Tensor) -> "Value":
        distinct = values[tuple(slice(None if stride else 1) for stride in values.stride())]
        numbers = Constant(tuple(distinct.detach().float().flatten().tolist()))
        tensor = steps.add("parameter", [], distinct.numel(), parameter=numbers)
        return replace(
            Value.of(steps, tensor, distinct.shape).expand(values.shape), dtype=values.dtype
        )

    def full(self, shape: Sequence[int], number: float) -> "Value":
        return Value.constant(self.steps, torch.tensor(float(number)).expand(tuple(shape)))

    def make(
        self,
        op: str,
        operands: Sequence[int],
        shape: Sequence[int],
        order: Order | None = None,
        /,
        **fields: Any,
    ) -> "Value":
        """Adds a step whose result is dense in `order`."""
        return Value.of(
            self.steps, self.steps.add(op, operands, prod(shape), **fields), shape, order
        )

    @property
    def step(self) -> Step:
        return self.steps[self.tensor]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def number(self) -> float | None:
        """What every element is, if that is known."""
        known = self.step.fields.get("parameter")
        return known.values[0] if isinstance(known, Constant) and len(known.values) == 1 else None

    def viewed(self, view: Callable[[Tensor], Any]) -> Any:
        """The result or results of a PyTorch function that only makes views."""
        storage = torch.empty(self.step.elements, device="meta")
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
            dense = replace(Value.of(self.steps, self.dense(), self.shape), dtype=self.dtype)
            return dense._view(lambda x: x.view(tuple(shape)))

    def distinct(self) -> "Value":
        """Without the repeats of broadcasting."""
        pairs = zip(self.shape, self.strides, strict=True)
        return replace(
            self, shape=tuple(size if stride else min(size, 1) for size, stride in pairs)
        )

    def order(self, innermost: Sequence[int] = ()) -> list[int]:
        """Its own order in memory, as far as that allows the given axes to come last."""
        last = [axis % self.rank for axis in innermost]
        return [axis for axis in memory_order(self.strides) if axis not in last] + last

    def dense(self, order: Order | None = None, *, tiled: bool = False) -> int:
        """A tensor of just these elements in `order`, and if `tiled` with one for each sample."""
        if self.size == 0:
            raise NoRuleError("on an empty tensor")
        axes = [(self.shape[axis], self.strides[axis]) for axis in order or range(self.rank)]
        sizes, strides = merge_axes(axes)
        spread = tiled and self.step.shared
        if strides == [1] and self.size == self.step.elements and not spread:
            return self.tensor
        once = self.distinct()
        if once.size < self.size and not self.step.shared:  # Fusion knows repeats along one axis.
            packed = Value.of(self.steps, self.tensor, once.shape, order).expand(self.shape).strides
            lengths, gaps = merge_axes(
                (self.shape[axis], packed[axis]) for axis in order or range(self.rank)
            )
            if gaps.count(0) == 1:
                group, columns = lengths[gaps.index(0)], lengths[-1] if gaps[-1] else 1
                return self.steps.add(
                    "repeat", [once.dense(order)], self.size, group=group, columns=columns
                )
        return self.steps.add(
            "gather",
            [self.tensor],
            self.size,
            sizes=sizes,
            strides=strides,
            offset=self.offset,
            spread=spread,
        )

    def scattered(self, strides: Sequence[int], offset: int, elements: int, fill: float = 0) -> int:
        """A tensor of `elements` that holds this one at `strides` and `offset`, and else `fill`."""
        order = memory_order(strides)
        sizes, steps = merge_axes((self.shape[axis], strides[axis]) for axis in order)
        return self.steps.add(
            "scatter",
            [self.dense(order)],
            elements,
            sizes=sizes,
            strides=steps,
            offset=offset,
            elements=elements,
            fill=float(fill),
        )

    def parameter(self, order: Order | None = None) -> int | None:
        """The number of the parameter that this is all of, as it is stored and row for row."""
        step = self.steps[self.dense(order)]
        known = step.fields.get("parameter")
        return known if isinstance(known, int) and step.fields["rows"] == self.shape[0] else None

    def apply(
        self, function: str, a: float = 0, b: float = 0, *, detached: bool = False
    ) -> "Value":
        x = self.distinct()
        order = x.order()
        y = self.make(
            "function",
            [x.dense(order)],
            x.shape,
            order,
            function=function,
            a=float(a),
            b=float(b),
            detached=detached,
        )
        return y.expand(self.shape)

    def detach(self) -> "Value":
        return replace(self.apply("affine", 1, detached=True), dtype=self.dtype)

    def combine(self, function: str, other: Operand) -> "Value":
        second = other if isinstance(other, Value) else self.full((), other)
        shape = tuple(torch.broadcast_shapes(self.shape, second.shape))
        pair = self.expand(shape).distinct(), second.expand(shape).distinct()
        for x, number in ((pair[0], pair[1].number()), (pair[1], pair[0].number())):
            if number is not None and function in ("add", "multiply"):
                line = (1, number) if function == "add" else (number, 0)
                return (x if line == (1, 0) else x.apply("affine", *line)).expand(shape)
        joint = tuple(map(max, pair[0].shape, pair[1].shape))
        lead = max(pair, key=lambda x: (x.size, not x.step.shared))
        order = lead.order() if lead.shape == joint else list(range(len(joint)))
        strides = [
            Value.of(self.steps, x.tensor, x.shape, order).expand(joint).strides for x in pair
        ]
        sizes, *marks = merge_axes(
            ((joint[axis], strides[0][axis], strides[1][axis]) for axis in order), 2
        )
        first_marks, second_marks = ([min(stride, 1) for stride in one] for one in marks)
        y = self.make(
            "combine",
            [x.dense(order) for x in pair],
            joint,
            order,
            function=function,
            sizes=sizes,
            first=first_marks,
            second=second_marks,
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
        return self.apply("power", exponent)

    def __truediv__(self, other: Operand) -> "Value":
        return self * (other**-1 if isinstance(other, Value) else 1 / other)

    __radd__ = __add__
    __rmul__ = __mul__
