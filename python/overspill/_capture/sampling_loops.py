"""Finds loops that do farthest-point sampling, each of which then becomes one call."""

from collections.abc import Collection, Iterator
from itertools import product

import torch

from .editing import Edit, Read, in_place_of
from .formulas import Formulas
from .own_operators import FARTHEST_POINTS
from .recording import Recording

_LEAST_ROUNDS, _LONGEST_ROUND = 3, 64  # The second is in calls.
_CHOICES = {
    "argmax",
    "fmin",
    "gather",
    "ge",
    "gt",
    "index",
    "index_select",
    "le",
    "lt",
    "max",
    "min",
}
_CHOICES |= {"minimum"}
_SIZES = (1, 2.0**13)  # Of the clouds that are tried. The second shows too low a first distance.


def _loops(recording: Recording) -> Iterator[list[int]]:
    """Runs of calls from one line, each of which takes the place of a maximum."""
    runs: dict[object, list[list[int]]] = {}
    for index, call in enumerate(recording.calls):
        if call.traits.name in ("argmax", "max") and len(call.operands) == 1:
            own = runs.setdefault((call.place, recording.geometry(call.operands[0]).shape), [])
            if not own or index - own[-1][-1] > _LONGEST_ROUND:
                own.append([])
            own[-1].append(index)
    return (run for own in runs.values() for run in own if len(run) >= _LEAST_ROUNDS)


def _picks_of(recording: Recording, rounds: list[int]) -> tuple[int, int] | None:
    """The tensor that collects the rounds' results, and the call that completes it."""
    reached = set(recording.calls[rounds[0]].results)
    end = min(2 * rounds[-1] - rounds[-2] + 1, len(recording.calls))
    found = None
    for index in range(rounds[0] + 1, end):
        call = recording.calls[index]
        if reached.isdisjoint(map(recording.memory, call.read)):
            continue
        reached.update(map(recording.memory, call.results))
        for memory in map(recording.memory, call.results):
            shape, _, _, dtype = recording.geometry(memory)
            fits = len(shape) == 2 and shape[1] - len(rounds) in (0, 1)
            is_whole = call.traits.writes or memory in call.results
            if fits and is_whole and dtype in (torch.int32, torch.int64):
                found = (memory, index) if not found or found[0] == memory else found
    return found


def _sampling(formulas: Formulas, rounds: list[int], picks: int, last: int) -> list[object] | None:
    """The arguments with which our operator gives the same picks on random clouds."""
    recording = formulas.recording
    period = rounds[2] - rounds[1]
    first, second, third = (
        {one for call in recording.calls[max(end - period, 0) : end] for one in call.read}
        for end in rounds[:3]
    )
    clouds, count = recording.geometry(picks).shape
    starts = [
        one
        for one in sorted(first - second)
        if recording.geometry(one).zeros().numel() == clouds
        and recording.geometry(one).dtype == torch.int64
    ]
    size = recording.geometry(recording.calls[rounds[0]].operands[0]).zeros().numel() // clouds

    def agrees(points: int, axis: int, start: int | None) -> bool:
        origins = [one for one in (points, start) if one is not None]
        for call in formulas.thresholds(picks, last + 1, origins):
            if call.traits.name not in _CHOICES or isinstance(call.named.get("other"), int | float):
                return False
        generator, shape = torch.Generator().manual_seed(0), recording.geometry(points).shape
        tensors = {one: torch.full(recording.geometry(one).shape, size // 2) for one in origins[1:]}
        begin = next(iter(tensors.values()), None)
        for scale in _SIZES:  # No formula rounds on such a grid.
            x = tensors[points] = torch.randint(-128, 128, shape, generator=generator) * (
                scale / 128
            )
            theirs = formulas.evaluate(picks, last + 1, tensors)
            if theirs is None or not theirs.long().equal(FARTHEST_POINTS(x, count, begin, axis)):
                return False
        return True

    for points, axis, start in product(sorted(second & third), (1, 2), (None, *starts)):
        shape, _, _, dtype = recording.geometry(points)
        is_cloud = len(shape) == 3 and shape[axis] == size and dtype.is_floating_point
        if is_cloud and agrees(points, axis, start):
            return [Read(points), count, None if start is None else Read(start), axis]
    return None


def _dropped(
    recording: Recording, rounds: list[int], picks: int, last: int, kept: Collection[int]
) -> list[int] | None:
    """The loop's calls, or None if more than its picks is used afterwards."""
    gone: set[int] = set()
    spoiled: set[int] = set()  # Memories that lack a write.
    dropped, roots = [], set(rounds)

    def is_lost(symbol: int) -> bool:
        return symbol in gone or recording.memory(symbol) in spoiled

    for index, call in enumerate(recording.calls):
        collects = index <= last and picks in map(recording.memory, call.results)
        if collects or index in roots or any(map(is_lost, call.read)):
            dropped.append(index)
            gone.update(call.results)
            spoiled.update(map(recording.memory, call.written))
        if index == last:
            gone.discard(picks)
            spoiled.discard(picks)
    return None if any(map(is_lost, (*kept, *recording.given))) else dropped


def sampling_loops(formulas: Formulas, kept: Collection[int]) -> Edit:
    recording, edit = formulas.recording, Edit()
    for rounds in _loops(recording):
        if not (found := _picks_of(recording, rounds)):
            continue
        picks, last = found
        dropped = _dropped(recording, rounds, picks, last, kept)
        if dropped and (arguments := _sampling(formulas, rounds, picks, last)):
            edit.calls |= dict.fromkeys(dropped)
            edit.calls[last] = in_place_of(
                recording.calls[last], FARTHEST_POINTS, arguments, [picks]
            )
    return edit
