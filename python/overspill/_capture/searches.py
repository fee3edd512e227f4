"""Replaces searches in point clouds by our own operators, which store no matrix of distances.

People write them in too many ways to match by pattern, so each formula is run on random points.
"""

import math
from collections.abc import Collection, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from .._torch_internals import without_autocast
from .batch_axis import BatchAxis
from .editing import Edit, Read, in_place_of
from .formulas import Formulas
from .own_operators import BALL_QUERY, NEAREST
from .recording import Call, Geometry, Recording
from .sampling_loops import sampling_loops

_TRIED_QUERIES = 64  # Unless the formula has a constant tensor, which may treat others differently.


def _columns_used(recording: Recording, index: int, kept: Collection[int]) -> tuple[int, set[int]]:
    """How far along its last axis a sort is read, and the symbols that show all of them."""
    whole = set(recording.calls[index].results)
    shape = recording.geometry(recording.calls[index].results[0]).shape
    used = 1
    for call in recording.calls[index + 1 :]:
        if whole.isdisjoint(call.operands):
            continue
        if call.traits.name not in ("alias", "select", "slice"):
            return shape[-1], whole
        named, result = call.named, recording.geometry(call.results[0])
        if result.shape == shape:
            whole.update(call.results)
            continue
        is_along = named["dim"] % len(shape) == len(shape) - 1 and named.get("step", 1) == 1
        if not is_along or any((named.get(key) or 0) < 0 for key in ("index", "start", "end")):
            return shape[-1], whole
        used = max(used, result.offset + (result.shape[-1] if "end" in named else 1))
    return (used if whole.isdisjoint(kept) else shape[-1]), whole


def _narrowed(columns: int, k: int, is_whole: bool, geometry: Geometry) -> Geometry:
    shape, strides, offset, dtype = geometry
    offset, *steps = (one // columns * k + one % columns for one in (offset, *strides))
    return Geometry((*shape[:-1], k) if is_whole else shape, tuple(steps), offset, dtype)


def _partial_sorts(formulas: Formulas, kept: Collection[int]) -> Edit:
    """A sort of which only the start is used becomes a top k."""
    recording, edit = formulas.recording, Edit()
    for index, call in enumerate(recording.calls):
        if call.traits.name != "sort":
            continue
        shape, strides, _, _ = recording.geometry(call.results[0])
        if (
            not shape
            or call.named.get("dim", -1) % len(shape) != len(shape) - 1
            or strides[-1] != 1
        ):
            continue
        k, whole = _columns_used(recording, index, kept)
        if k == shape[-1]:
            continue
        largest = call.named.get("descending", False)
        arguments = [Read(call.operands[0], call.carrying[0]), k, -1, largest, True]
        edit.calls[index] = in_place_of(call, torch.ops.aten.topk.default, arguments, call.results)
        for symbol, (_, memory) in enumerate(recording.symbols):
            if memory in call.results:
                edit.geometries[symbol] = partial(_narrowed, shape[-1], k, symbol in whole)
    return edit


class _Clouds(NamedTuple):
    """What some scores may be computed from."""

    points: int
    queries: int
    axes: list[int]
    calls: list[Call]


class _Ranking:
    """A top k of [clouds, queries, points], or of its transpose."""

    def __init__(self, formulas: Formulas, index: int, used: Collection[int]) -> None:
        self._formulas, self._index = formulas, index
        self._recording = formulas.recording
        self._call = call = self._recording.calls[index]
        self._k, self._axis, self._largest = (
            call.named["k"],
            call.named["dim"] % 3,
            call.named["largest"],
        )
        self._uses_places = call.results[-1] in used
        self._uses_values = call.results[0] in used
        self._scores = self._recording.geometry(call.operands[0])

    def replacement(self) -> Call | None:
        is_real = self._scores.dtype.is_floating_point
        for clouds in self._candidates() if self._axis else ():
            if found := (self._nearest if is_real else self._ball_query)(clouds, self._call):
                return found
        return None

    def _candidates(self) -> Iterator[_Clouds]:
        geometry, shape = self._recording.geometry, self._scores.shape
        wanted = (shape[0], shape[self._axis]), (shape[0], shape[3 - self._axis])
        tried = []
        for origins, calls in self._formulas.origins(self._call.operands[0], self._index):
            kinds = {
                (len(one.shape), one.dtype.is_floating_point) for one in map(geometry, origins)
            }
            if len(origins) > 2 or kinds != {(3, True)} or origins in tried:
                continue
            tried.append(origins)
            pairs = {(origins[0], origins[-1]), (origins[-1], origins[0])}
            for pair, axes in product(sorted(pairs), product((1, 2), repeat=2)):
                shapes = [geometry(one).shape for one in pair]
                sizes = tuple((one[0], one[axis]) for one, axis in zip(shapes, axes, strict=True))
                is_alike = shapes[0][3 - axes[0]] == shapes[1][3 - axes[1]]
                if sizes == wanted and is_alike and (pair[0] != pair[1] or axes[0] == axes[1]):
                    between = [self._recording.calls[one] for one in calls]
                    yield _Clouds(*pair, list(axes), between)

    def _thresholds(self, clouds: _Clouds) -> list[Call]:
        return self._formulas.thresholds(self._call.operands[0], self._index, clouds[:2])

    def _trial(
        self, clouds: _Clouds, levels: int, size: float
    ) -> tuple[Tensor, Tensor, Tensor] | None:
        """Points, the first queries and their scores, on a grid where no formula rounds."""
        generator = torch.Generator().manual_seed(0)
        tensors = {
            one: torch.randint(
                -levels, levels, self._recording.geometry(one).shape, generator=generator
            )
            * (size / levels)
            for one in clouds[:2]
        }
        x = tensors[clouds.points].movedim(clouds.axes[0], 1)
        made = {*clouds[:2], *(one for call in clouds.calls for one in call.results)}
        constants = (one for call in clouds.calls for one in call.read if one not in made)
        tried = (
            None
            if any(self._recording.geometry(one).shape for one in constants)
            else _TRIED_QUERIES
        )
        queries = tensors[clouds.queries].movedim(clouds.axes[1], 1)[:, :tried]
        queries[:, 0] = x[:, 0]  # A distance of zero shows any constant that is added.
        scores = self._formulas.evaluate(self._call.operands[0], self._index, tensors)
        if scores is None:
            return None
        return x, queries, scores.movedim(self._axis, 2)[:, :tried]

    def _nearest(self, clouds: _Clouds, call: Call) -> Call | None:
        if self._thresholds(clouds) or not (trial := self._trial(clouds, 64, 2)):
            return None
        x, queries, scores = trial
        distances = queries.square().sum(2, True) + x.square().sum(2)[:, None] - 2 * queries @ x.mT
        order = scores.argsort(descending=self._largest)
        is_own_last = (order[..., -1] == torch.arange(order.shape[1])).all()
        skipped = int(clouds.points == clouds.queries and x.shape[1] > 1 and is_own_last)
        ranked = distances.gather(2, order)[..., : x.shape[1] - skipped]
        if self._k + skipped > x.shape[1] or (ranked.diff() < -1e-5 * ranked.max()).any():
            return None
        sign = -1.0 if self._largest else 1.0
        powers = [
            power
            for power in (1.0, 0.5)
            if not self._uses_values or scores.float().allclose(sign * distances**power, 1e-5, 0)
        ]
        if not powers:
            return None
        carried = {
            symbol
            for one in clouds.calls
            for symbol, carries in zip(one.operands, one.carrying, strict=True)
            if carries and self._uses_values and call.carrying[0]
        }
        reads = [Read(one, one in carried) for one in clouds[:2]]
        arguments = [*reads, clouds.axes, self._k, skipped, self._axis]
        return in_place_of(call, NEAREST, [*arguments, sign, powers[0]], call.results)

    def _ball_query(self, clouds: _Clouds, call: Call) -> Call | None:
        """The scores are the points' numbers, or their count where they lie outside the ball."""
        thresholds = self._thresholds(clouds)
        if self._uses_places or self._largest or self._axis != 2 or len(thresholds) != 1:
            return None
        for limit in _limits(thresholds[0]):
            trial = self._trial(clouds, 512, 2.0 ** math.ceil(math.log2(limit) / 2))
            if not trial or trial[0].shape[2] != 3:
                return None
            x, queries, scores = trial
            if (
                scores.sort()
                .values.long()
                .equal(BALL_QUERY(x, queries, [1, 1], limit, x.shape[1], True))
            ):
                arguments = [*map(Read, clouds[:2]), clouds.axes, limit, self._k, True]
                return in_place_of(call, BALL_QUERY, arguments, call.results[:1])
        return None


def _limits(call: Call) -> Iterator[float]:
    """The greatest squared distances that a comparison may let in."""
    bound = call.named.get("other") if call.traits.name in ("ge", "gt", "le", "lt") else None
    if isinstance(bound, int | float) and 0 < bound < 1e15:
        for limit in torch.tensor([bound, bound * bound], dtype=torch.float32):
            yield float(limit.nextafter(0 * limit) if call.traits.name in ("ge", "lt") else limit)


def _rankings(formulas: Formulas, kept: Collection[int]) -> Edit:
    recording, edit = formulas.recording, Edit()
    used = {*kept, *(one for call in recording.calls for one in call.read)}
    for index, call in enumerate(recording.calls):
        is_ranking = (
            call.traits.name == "topk" and len(recording.geometry(call.operands[0]).shape) == 3
        )
        if is_ranking and (found := _Ranking(formulas, index, used).replacement()):
            edit.calls[index] = found
    return edit


def with_searches(batch: BatchAxis, kept: Collection[int], fixed: Collection[int]) -> BatchAxis:
    """The symbols that are `kept` stay as they are. `fixed` is as for Formulas."""
    names = {call.traits.name for call in batch.recording.calls}
    for triggers, find in (
        (("argmax", "max"), sampling_loops),
        (("sort",), _partial_sorts),
        (("sort", "topk"), _rankings),
    ):
        if not names.isdisjoint(triggers):
            # Two samples show whether a formula keeps them apart.
            with without_autocast():
                edit = find(Formulas(batch.resized(min(batch.samples, 2)), fixed), kept)
            batch = batch.edited(edit) if edit.calls else batch
    return batch
