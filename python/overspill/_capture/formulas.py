"""Tries a part of a recording on made-up tensors, to find out what it computes."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from .autocast import Casting
from .batch_axis import COPIES
from .recording import Call, Recording

_MOST_CALLS = 40
# If a formula of these is right on random points, it is right on all: none has a hidden threshold.
_WITHOUT_THRESHOLD = {"abs", "add", "addmm", "baddbmm", "bmm", "cdist", "div", "einsum", "exp"}
_WITHOUT_THRESHOLD |= {"linalg_norm", "linalg_vector_norm", "log", "matmul", "mean", "mul", "neg"}
_WITHOUT_THRESHOLD |= {"frobenius_norm", "norm", "pow", "reciprocal", "relu", "rsub", "sqrt"}
_WITHOUT_THRESHOLD |= {"square", "sub", "sum", "copy", "mT", "swapaxes", "unbind", *COPIES}
_WITHOUT_THRESHOLD |= {"index_put", "masked_fill", "where"}  # It takes a comparison to steer them.
_ROUNDING = 1e-6  # A clamp from below to this much only guards a root.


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

    def thresholds(self, symbol: int, end: int, origins: Collection[int]) -> list[Call]:
        """The calls on the way from `origins` that might treat some values in their own way."""
        calls = (self.recording.calls[index] for index, _ in self._walk(symbol, end, origins))
        return [
            call
            for call in calls
            if not self._changing.isdisjoint(map(self.recording.memory, call.read))
            and not self._is_plain(call)
        ]

    def _is_plain(self, call: Call) -> bool:
        if call.traits.name in ("clamp", "clamp_min", "clip"):
            low = call.named["min"]
            return (
                call.named.get("max") is None
                and isinstance(low, int | float)
                and 0 <= low <= _ROUNDING
            )
        before, after = (self.recording.geometry(one[0]).dtype for one in (call.read, call.results))
        rounds = before.is_floating_point and not after.is_floating_point
        return call.traits.name in _WITHOUT_THRESHOLD and not rounds

    def evaluate(self, symbol: int, end: int, tensors: dict[int, Tensor]) -> Tensor | None:
        """Its values before the call `end`, or None if it takes more than these tensors."""
        calls = [index for index, _ in self._walk(symbol, end, tensors)][::-1]
        if not any(self.recording.calls[index].traits.random for index in calls):
            read = {one for index in calls for one in self.recording.calls[index].read}
            known = {one: x.clone() for one, x in (self._fixed | tensors).items() if one in read}
            with suppress(KeyError, IndexError, RuntimeError), torch.no_grad():
                self._in_fp32.run(calls, known)
                return known[symbol]
        return None
