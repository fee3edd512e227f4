"""Tries a part of a recording on made-up tensors, to find out what it computes."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from .._torch_internals import without_autocast
from .autocast import Casting
from .recording import Recording

_MOST_CALLS = 40


class Formulas:
    """The given tensors that are `fixed` never change, and so count as constants."""

    def __init__(self, recording: Recording, fixed: Collection[int]) -> None:
        calls = [replace(call, casting=Casting()) for call in recording.calls]
        self.recording, self._in_fp32 = recording, replace(recording, calls=calls)
        self._fixed = {symbol: recording.given[symbol] for symbol in fixed}
        self._changing = recording.varying | (recording.given.keys() - set(fixed))
        for call in calls:
            if not self._changing.isdisjoint(map(recording.memory, call.read)):
                self._changing.update(map(recording.memory, call.results))

    def _walk(
        self, symbol: int, end: int, stops: Collection[int] = ()
    ) -> Iterator[tuple[int, set[int]]]:
        """Goes back through the calls that a symbol needs, each with what is still needed then."""
        memory, needed = self.recording.memory, {symbol}
        memories = {memory(symbol)}
        for index in reversed(range(end)):
            call = self.recording.calls[index]
            if call.traits.writes:
                if memory(call.operands[0]) not in memories:
                    continue
            elif needed.isdisjoint(call.results):
                continue
            else:
                needed.difference_update(call.results)
                memories.difference_update(call.results)
            reads = [one for one in call.read if one not in stops]
            needed.update(reads)
            memories.update(map(memory, reads))
            yield index, needed

    def origins(self, symbol: int, end: int) -> Iterator[tuple[list[int], list[int]]]:
        """Ever earlier lists of all the changing symbols that a symbol is computed from.

        Each comes with the calls that lie between.
        """
        calls: list[int] = []
        for index, needed in self._walk(symbol, end):
            if self._changing.isdisjoint(
                map(self.recording.memory, self.recording.calls[index].results)
            ):
                continue
            if len(calls) == _MOST_CALLS:
                return
            calls.append(index)
            yield (
                sorted(one for one in needed if self.recording.memory(one) in self._changing),
                calls,
            )

    def evaluate(self, symbol: int, end: int, tensors: dict[int, Tensor]) -> Tensor | None:
        """Its values before the call `end`, or None if it takes more than these tensors."""
        calls = [index for index, _ in self._walk(symbol, end, tensors)][::-1]
        if not any(self.recording.calls[index].traits.random for index in calls):
            read = {one for index in calls for one in self.recording.calls[index].read}
            known = {one: x.clone() for one, x in (self._fixed | tensors).items() if one in read}
            with suppress(KeyError, IndexError, RuntimeError), torch.no_grad(), without_autocast():
                self._in_fp32.run(calls, known)
                return known[symbol]
        return None
