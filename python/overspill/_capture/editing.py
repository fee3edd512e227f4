"""Changes to a recording that hold for any size of the batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .recording import Call, Geometry, Operand, Recording, Symbol


@dataclass
class Edit:
    calls: dict[int, Call | None] = field(default_factory=dict)  # By the index. None drops a call.
    geometries: dict[int, Callable[[Geometry], Geometry]] = field(default_factory=dict)

    def __call__(self, recording: Recording) -> Recording:
        calls = (self.calls.get(index, call) for index, call in enumerate(recording.calls))
        symbols = [
            Symbol(self.geometries[number](one.geometry), one.memory)
            if number in self.geometries
            else one
            for number, one in enumerate(recording.symbols)
        ]
        return replace(recording, calls=list(filter(None, calls)), symbols=symbols)


@dataclass(frozen=True)
class Read:
    """An operand among the arguments of a new call."""

    symbol: int
    carries: bool = False


def in_place_of(call: Call, op: Any, args: Sequence[Any], results: Sequence[int]) -> Call:
    reads = [one for one in args if isinstance(one, Read)]
    places = iter(range(len(reads)))
    arguments: Any = [Operand(next(places)) if isinstance(one, Read) else one for one in args], {}
    return replace(
        call,
        op=op,
        text=repr(arguments),
        operands=tuple(one.symbol for one in reads),
        results=tuple(results),
        carrying=tuple(one.carries for one in reads),
        arguments=arguments,
        casting=call.casting._replace(operands=None),
    )
