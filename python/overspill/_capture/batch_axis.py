"""Follows the batch through a recording, to find the calls that would join its samples.

The runtime runs each sample as if it were the whole batch. A second recording, of twice as many
samples, shows which axes and arguments grow with the batch. No value is ever computed.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedModelError
from .._torch_internals import schema_of, tree_leaves
from .draws import DRAWS
from .recording import Call, Operand, Recording, Symbol

ACROSS = "across the samples of the batch, which only BatchNorm may join"
_WITH_SIZE = "with the size of the batch"
_WITH_PLACE = "with a sample's place in the batch"
_PICKS_OTHERS = "by indices with which a sample depends on the other samples"

_RESHAPES = {"_unsafe_view", "flatten", "ravel", "reshape", "reshape_as", "unflatten", "view"}
_RESHAPES |= {"view_as"}
_CUTS = {"chunk", "narrow", "slice", "split", "split_with_sizes"}
_JOINS = {"cat", "concat", "concatenate"}
# Their `dim` only says where to move or add an axis.
_MOVES = {"movedim", "permute", "squeeze", "stack", "unflatten", "unsqueeze"}
# They leave each element's value as it is.
COPIES = _RESHAPES | _CUTS | _JOINS | _MOVES | {"_to_copy", "alias", "clone", "contiguous"}
COPIES |= {"detach", "expand", "expand_as", "repeat", "select", "t", "to", "transpose", "type_as"}
_NOT_SIZES = {"diagonal", "index", "n", "m", "shifts", "step"}  # Whole numbers among arguments.
_LOOKUPS = {"embedding", "gather", "index", "index_select"}
_PUTS = {
    "index_add",
    "index_copy",
    "index_put",
    "index_reduce",
    "scatter",
    "scatter_add",
    "scatter_reduce",
}
# How many of the last axes an operator works along, if no argument says so.
_LAST_AXES = {"scaled_dot_product_attention": 2, "tril": 2, "triu": 2}
_LAST_AXES |= {"pixel_shuffle": 3, "pixel_unshuffle": 3}


@dataclass(frozen=True)
class Share:
    """Where the samples lie in a tensor: `axis` unflattens to [any, samples, `inner`]."""

    axis: int
    inner: int

    def by_sample(self, whole: Tensor, samples: int) -> Tensor:
        """A view with the samples first, and `axis` still in two parts."""
        return whole.unflatten(self.axis, (-1, samples, self.inner)).movedim(self.axis + 1, 0)


class _ObjectionError(Exception):
    """Running a call on each sample alone is not the same."""


def _pairs(own: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """The numbers that differ between two calls' arguments."""
    if isinstance(own, list | tuple):
        for pair in zip(own, other, strict=True):
            yield from _pairs(*pair)
    elif repr(own) != repr(other):
        yield own, other


def _outline(call: Call) -> object:
    """What must be the same at any batch size."""
    return call.op, call.operands, call.results, re.sub(r"-?[\d.]+(e[-+]\d+)?", "", call.text)


def indices_of(call: Call) -> Iterator[tuple[int, int]]:
    """For a call that looks something up: each axis of its first operand, with the indices."""
    given = call.arguments[0][1]
    if isinstance(given, Operand):
        yield 0, call.symbol(given)
    elif isinstance(given, int):
        yield given, call.symbol(call.arguments[0][2])
    else:
        yield from ((axis, call.symbol(one)) for axis, one in enumerate(given) if one is not None)


def is_lookup(recording: Recording, call: Call) -> bool:
    """Whether it reads or writes its first operand at indices."""
    if call.traits.name == "index_put":
        return all(recording.geometry(one).dtype != torch.bool for _, one in indices_of(call))
    return call.traits.name in _LOOKUPS or call.traits.name in _PUTS


class BatchAxis:
    """Without `doubled`, the whole batch counts as one sample, and nothing can join samples.

    Raises:
        UnsupportedModelError: The model makes other calls for another number of samples.
    """

    def __init__(self, own: Recording, doubled: Recording | None, samples: int) -> None:
        self._own, self._doubled, self.samples = own, doubled or own, samples
        self.objections: dict[int, str] = {}  # By the call.
        self.sums: set[int] = set()  # The calls among those that only add the samples up.
        self.irregular: set[int] = set()  # The symbols that cannot be cut into samples.
        self._shares: dict[int, Share] = {}
        # An index into a flattened batch is greater by a step for each sample. By the memory.
        self._steps: dict[int, float] = {}
        if doubled is None:
            return
        self._check_outlines()
        for symbol in own.given:
            self._find_share(symbol, None)
        for index, call in enumerate(own.calls):
            try:
                self._follow(index, call)
            except _ObjectionError as objection:
                self.objections[index] = str(objection)
                for symbol in call.results:
                    self._steps.pop(own.memory(symbol), None)
                    if symbol not in self._shares:
                        self._find_share(symbol, None)

    @property
    def recording(self) -> Recording:
        return self._own

    def edited(self, edit: Callable[[Recording], Recording]) -> "BatchAxis":
        doubled = None if self._doubled is self._own else edit(self._doubled)
        return BatchAxis(edit(self._own), doubled, self.samples)

    def forget_tensors(self) -> None:
        self._own, self._doubled = (replace(one, given={}) for one in (self._own, self._doubled))

    def share(self, symbol: int) -> Share | None:
        return self._shares.get(symbol)

    def counts_samples(self, symbol: int) -> bool:
        """Whether the values are not those that the sample would have alone."""
        return self._own.memory(symbol) in self._steps

    def shape(self, symbol: int, samples: int = 1) -> tuple[int, ...]:
        shapes = (one.geometry(symbol).shape for one in (self._own, self._doubled))
        return tuple(max(size, 0) for size in self._at(samples, *map(list, shapes)))

    def arguments(self, index: int, samples: int = 1) -> Any:
        calls = (one.calls[index] for one in (self._own, self._doubled))
        return self._at(samples, *(list(call.arguments) for call in calls))

    def resized(self, samples: int) -> Recording:
        """The recording as it would be for another number of samples, but for its strides."""
        own = self._own
        symbols = [
            Symbol(one.geometry._replace(shape=self.shape(symbol, samples)), one.memory)
            for symbol, one in enumerate(own.symbols)
        ]
        calls = [
            replace(call, arguments=self.arguments(index, samples))
            for index, call in enumerate(own.calls)
        ]
        return replace(own, symbols=symbols, calls=calls)

    def _at(self, samples: int, own: Any, doubled: Any) -> Any:
        if isinstance(own, list):
            return [self._at(samples, *pair) for pair in zip(own, doubled, strict=True)]
        if isinstance(own, dict):
            return {key: self._at(samples, one, doubled[key]) for key, one in own.items()}
        if type(own) is not int:
            return own
        return own + (doubled - own) * (samples - self.samples) // self.samples

    def _check_outlines(self) -> None:
        own, doubled = self._own, self._doubled
        for call, other in zip(own.calls, doubled.calls, strict=False):
            ranks = (
                [len(recording.geometry(one).shape) for one in (*call.operands, *call.results)]
                for recording in (own, doubled)
            )
            if _outline(call) != _outline(other) or next(ranks) != next(ranks):
                place = call.place
                break
        else:
            if len(own.calls) == len(doubled.calls):
                return
            place = max(own.calls, doubled.calls, key=len)[-1].place
        raise UnsupportedModelError(
            f"{place} does something else at another size of the batch; do not loop over the "
            "samples or branch on their number"
        )

    def _growing(self, symbol: int) -> list[int]:
        own, doubled = (one.geometry(symbol).shape for one in (self._own, self._doubled))
        return [axis for axis, size in enumerate(own) if size != doubled[axis]]

    def _find_share(self, symbol: int, inner: int | None) -> bool:
        """Notes where a symbol's samples lie, by default each in one run. False if nowhere."""
        axes = self._growing(symbol)
        if not axes:
            return True
        size, doubled = (one.geometry(symbol).shape[axes[0]] for one in (self._own, self._doubled))
        each = size // self.samples
        if len(axes) > 1 or doubled != 2 * size or size % self.samples or each % (inner or each):
            self.irregular.add(symbol)
            return False
        self._shares[symbol] = Share(axes[0], inner or each)
        return True

    def _follow(self, index: int, call: Call) -> None:
        name = call.traits.name
        self._check_arguments(index, call)
        if not self.irregular.isdisjoint(call.read):
            raise _ObjectionError(ACROSS)
        batched = [symbol for symbol in call.read if symbol in self._shares]
        if is_lookup(self._own, call):
            batched = self._check_lookup(call) or batched
        elif batched:
            self._check_axes(index, call, batched)
        if name in _RESHAPES and batched:
            inner = self._inner_after_reshape(batched[0], call.results[0])
        else:
            models = batched or (call.operands if name.endswith(("_as", "_like")) else ())
            inners = {self._shares[one].inner for one in models if one in self._shares}
            if len(inners) > 1:
                raise _ObjectionError(ACROSS)
            inner = inners.pop() if inners else None
        for symbol in call.results:
            if not self._find_share(symbol, inner) or (batched and symbol not in self._shares):
                raise _ObjectionError(ACROSS)
        if not batched and not any(map(self.share, call.results)):
            self._check_shared(call)
        if not is_lookup(self._own, call):
            self._follow_steps(call)

    def _check_arguments(self, index: int, call: Call) -> None:
        """Only a size may grow with the batch, and it must do so evenly."""
        if call.text == self._doubled.calls[index].text:
            return
        doubled = self._doubled.calls[index].named
        kinds = {one.name: str(one.type) for one in schema_of(call.op).arguments}
        for key, own in call.named.items():
            for first, second in _pairs(own, doubled[key]):
                is_size = key == "end" or ("int" in kinds[key] and key not in _NOT_SIZES)
                if not is_size or type(first) is not int or (second - first) % self.samples:
                    raise _ObjectionError(_WITH_SIZE)

    def _check_shared(self, call: Call) -> None:
        """For a call that has the batch nowhere, and which each sample would repeat."""
        named = call.named
        probability = named.get("p", named.get("dropout_p", named.get("dropout", True)))
        is_draw = call.traits.name in DRAWS
        if call.traits.random and not is_draw and probability and named.get("train", True):
            raise _ObjectionError("with one random draw for the whole batch")
        if call.statistics:
            raise _ObjectionError("on a tensor that has no axis of the batch")

    def _worked_axes(self, call: Call, rank: int) -> set[int]:
        """The axes of its first operand along which a call combines elements."""
        name, named = call.traits.name, call.named
        if name in _MOVES or name in _RESHAPES:
            return set()
        if name == "sort":
            return {named.get("dim", -1) % rank}
        if name in ("gru", "lstm"):
            return {int(named["batch_first"])}
        last = _LAST_AXES.get(name, len(named.get("normalized_shape", ())))
        if name in ("pad", "constant_pad_nd"):
            amounts = named["pad"]
            return {rank - 1 - place // 2 for place, amount in enumerate(amounts) if amount}
        if name in ("group_norm", "instance_norm"):
            last = rank - 1
        elif name == "batch_norm":
            return {1}
        elif window := re.search(r"(\d)d(_|$)", name):
            last = int(window[1]) + name.startswith("conv")
        dims = tree_leaves([named.get(key) for key in ("dim", "dims", "dimension")])
        return {dim % rank for dim in dims if isinstance(dim, int)} | set(range(rank - last, rank))

    def _check_axes(self, index: int, call: Call, batched: list[int]) -> None:
        name, first = call.traits.name, batched[0]
        share, shape = self._shares[first], self._own.geometry(first).shape
        if name in ("mean", "sum") and not self._growing(call.results[0]):
            if not self.counts_samples(first):
                self.sums.add(index)
            raise _ObjectionError(ACROSS)
        if name == "einsum":
            self._check_einsum(call)
        if share.axis not in self._worked_axes(call, len(shape)):
            return
        whole_runs = self.samples * share.inner
        if name in _JOINS and batched == call.read:
            return
        if name in _CUTS and (call.named.get("start") or 0) % whole_runs == 0:
            sizes = [self._own.geometry(one).shape[share.axis] for one in call.results]
            if call.named.get("step", 1) == 1 and not any(size % whole_runs for size in sizes):
                return
        if first == call.read[0] or name in _JOINS or "attention" in name:
            raise _ObjectionError(ACROSS)

    def _check_einsum(self, call: Call) -> None:
        terms = call.named["equation"].replace(" ", "").partition("->")[0].split(",")
        letters = set()
        for term, symbol in zip(terms, call.operands, strict=True):
            if share := self.share(symbol):
                rank = len(self._own.geometry(symbol).shape)
                letters.add(term.replace("...", "." * (rank - len(term) + 3))[share.axis])
        if len(letters) > 1:
            raise _ObjectionError(ACROSS)

    def _check_lookup(self, call: Call) -> list[int]:
        """Returns the indices, if it is they that place the samples in the result."""
        table = call.operands[0]
        share, shape = self.share(table), self._own.geometry(table).shape
        if any(map(self.counts_samples, set(call.read) - {one for _, one in indices_of(call)})):
            raise _ObjectionError(_WITH_PLACE)
        picking = []
        for axis, indices in indices_of(call):
            step = self._steps.get(self._own.memory(indices), 0)
            if share and share.axis == axis % len(shape):
                if step != share.inner or step * self.samples != shape[share.axis]:
                    raise _ObjectionError(_PICKS_OTHERS)
                picking = [one for _, one in indices_of(call) if one in self._shares]
            elif step:
                raise _ObjectionError(_WITH_PLACE)
        return [table] if share and call.traits.name in _PUTS else picking

    def _inner_after_reshape(self, source: int, result: int) -> int | None:
        """Samples stay apart if as many elements follow their place in row-major order."""
        share, axes = self._shares[source], self._growing(result)
        if len(axes) != 1:
            return None
        following = share.inner * prod(self._own.geometry(source).shape[share.axis + 1 :])
        inner, rest = divmod(following, prod(self._own.geometry(result).shape[axes[0] + 1 :]) or 1)
        if rest:
            raise _ObjectionError("so that a sample depends on the other samples")
        return inner

    def _follow_steps(self, call: Call) -> None:
        """Follows `arange(batch)`, by which point-cloud models index a flattened batch."""
        name, named, own = call.traits.name, call.named, self._own
        steps = [self._steps.get(own.memory(symbol), 0) for symbol in call.read]
        result = call.results[0]
        if name == "arange" and (share := self.share(result)):
            step = share.inner * named.get("step", 1)
        elif name in ("linspace", "logspace") and self.share(result):
            raise _ObjectionError(_WITH_PLACE)
        elif not any(steps):
            return
        elif name in COPIES and len(set(steps)) == 1:
            step = steps[0]
        elif own.geometry(result).dtype not in (torch.int32, torch.int64):
            raise _ObjectionError(_WITH_PLACE)
        elif name == "add" and "alpha" not in named:
            step = sum(steps)
        elif name == "mul" and len(steps) == 1:
            step = steps[0] * named["other"]
        else:
            raise _ObjectionError(_WITH_PLACE)
        if call.traits.writes and self.shape(result) != self.shape(own.memory(result)):
            raise _ObjectionError(_WITH_PLACE)
        self._steps[own.memory(result)] = step
