"""A model's calls to PyTorch, as plain data. A tensor is known by its number among the symbols."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .autocast import Casting, converted
from .operators import Traits, bind, traits_of
from .places import Place

_SEQUENCES = (list, tuple)


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @staticmethod
    def of(tensor: Tensor) -> "Geometry":
        return Geometry(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    def without_data(self) -> Tensor:
        last = sum(
            max(size - 1, 0) * gap for size, gap in zip(self.shape, self.strides, strict=True)
        )
        storage = torch.empty(self.offset + last + 1, dtype=self.dtype, device="meta")
        return storage.as_strided(self.shape, self.strides, self.offset)

    def converted(self, dtype: torch.dtype | None) -> "Geometry":
        """As autocast would: it leaves all but floats of 16 and 32 bits alone."""
        return self._replace(dtype=converted(self.dtype, dtype))

    def zeros(self) -> Tensor:
        """A tensor of this shape and type that takes no memory."""
        return torch.zeros((), dtype=self.dtype).expand(self.shape)


class Symbol(NamedTuple):
    geometry: Geometry
    memory: int  # The first symbol in the same storage, which is itself unless it is a view.


@dataclass(frozen=True, slots=True)
class Operand:
    """Stands for a tensor among a call's arguments."""

    place: int  # Among the call's operands.


def map_arguments(function: Callable[[Any], Any], arguments: Any) -> Any:
    if isinstance(arguments, _SEQUENCES):
        return [map_arguments(function, one) for one in arguments]
    if isinstance(arguments, dict):
        return {key: map_arguments(function, one) for key, one in arguments.items()}
    return function(arguments)


def with_operands(arguments: Any, operands: Sequence[Any]) -> Any:
    return map_arguments(lambda x: operands[x.place] if type(x) is Operand else x, arguments)


@dataclass(frozen=True, slots=True)
class Call:
    """Two calls are equal if they compute the same, wherever they were made."""

    op: Any
    text: str  # Of the arguments. Unlike them, it tells 1 from 1.0, and a NaN equals itself.
    operands: tuple[int, ...]
    results: tuple[int, ...]
    tracked: bool  # Whether autograd was on.
    carrying: tuple[bool, ...]  # Whether each operand is to get a gradient from this call.
    arguments: tuple[list[Any], dict[str, Any]] = field(compare=False)
    place: Place = field(compare=False)
    casting: Casting

    @property
    def traits(self) -> Traits:
        return traits_of(self.op)

    @property
    def title(self) -> str:
        """As messages give it."""
        if self.traits.name == "function":
            return str(self.arguments[0][0]).partition(" ")[0]
        return self.traits.title

    @property
    def read(self) -> list[int]:
        """The operands whose values matter."""
        unread = self.traits.unread
        return [symbol for place, symbol in enumerate(self.operands) if place != unread]

    @property
    def named(self) -> dict[str, Any]:
        named, keywords = bind(self.op, *self.arguments)
        return named | keywords

    def compute(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """Runs it in PyTorch."""
        if wanted := self.casting.operands:
            operands = [one.to(converted(one.dtype, wanted)) for one in operands]
        args, kwargs = with_operands(self.arguments, operands)
        narrow = self.casting.narrow  # For operators that are made of others, which it converts.
        with torch.autocast("cpu", narrow, cache_enabled=False) if narrow else nullcontext():
            result = self.op(*args, **kwargs)
        return [result] if isinstance(result, Tensor) else result or ()

    def symbol(self, operand: Operand) -> int:
        return self.operands[operand.place]

    @property
    def statistics(self) -> list[int]:
        """The running statistics that a norm updates, which its schema does not declare."""
        if "_norm" not in self.traits.name:
            return []
        named = self.named
        if not (named.get("training") or named.get("use_input_stats")):
            return []
        return [
            self.symbol(named[key]) for key in ("running_mean", "running_var") if named.get(key)
        ]

    @property
    def written(self) -> list[int]:
        return [self.operands[0]] if self.traits.writes else self.statistics


@dataclass
class Recording:
    symbols: list[Symbol] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    # The symbols that no call makes: the inputs, the weights and other tensors from outside.
    given: dict[int, Tensor] = field(default_factory=dict)
    varying: set[int] = field(default_factory=set)  # The memories that depend on the inputs.

    def memory(self, symbol: int) -> int:
        return self.symbols[symbol].memory

    def geometry(self, symbol: int) -> Geometry:
        return self.symbols[symbol].geometry

    def sources(
        self, symbols: Iterable[int], among: Sequence[int], roots: Iterable[int] = ()
    ) -> list[int]:
        """Those of the calls `among` that the symbols and the calls `roots` need, in order."""
        memories, roots, found = set(map(self.memory, symbols)), set(roots), []
        for index in reversed(among):
            call = self.calls[index]
            if index in roots or not memories.isdisjoint(map(self.memory, call.results)):
                memories.update(map(self.memory, call.read))
                found.append(index)
        return found[::-1]

    def reached_from(self, symbols: Iterable[int]) -> set[int]:
        """The memories that get a gradient if these symbols do."""
        reached = set(map(self.memory, symbols))
        for call in reversed(self.calls):
            if not reached.isdisjoint(map(self.memory, call.results)):
                pairs = zip(call.operands, call.carrying, strict=True)
                reached.update(self.memory(symbol) for symbol, carries in pairs if carries)
        return reached

    def run(self, calls: Iterable[int], tensors: dict[int, Tensor]) -> None:
        """Computes calls in PyTorch, and adds their results to `tensors`."""
        for call in map(self.calls.__getitem__, calls):
            unread = call.traits.unread
            operands = [
                self.geometry(symbol).zeros() if place == unread else tensors[symbol]
                for place, symbol in enumerate(call.operands)
            ]
            with torch.set_grad_enabled(call.tracked and torch.is_grad_enabled()):
                results = call.compute(operands)
                for symbol, result in zip(call.results, results, strict=True):
                    narrow = call.casting.narrow
                    tensors[symbol] = result.to(self.geometry(symbol).dtype) if narrow else result

    def views_of(self, memory: int, values: Tensor) -> dict[int, Tensor]:
        """Every symbol in a memory, as a view of a copy of its values."""
        whole = self.geometry(memory)
        base = values.new_empty_strided(whole.shape, whole.strides, dtype=whole.dtype).copy_(values)
        return {
            symbol: base.as_strided(part.shape, part.strides, part.offset - whole.offset)
            for symbol, (part, own) in enumerate(self.symbols)
            if own == memory
        }

    def evaluate(self, symbols: Sequence[int], given: dict[int, Tensor], end: int) -> list[Tensor]:
        """The values that symbols have before the call `end`. Nothing in `given` is changed."""
        calls = self.sources(symbols, range(end))
        changed = {self.memory(one) for index in calls for one in self.calls[index].written}
        tensors = given | {one: given[one].clone() for one in changed & given.keys()}
        with torch.no_grad():
            self.run(calls, tensors)
        return [tensors[symbol] for symbol in symbols]
