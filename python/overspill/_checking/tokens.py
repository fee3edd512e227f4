"""Finds a token or an index that is out of range before a step runs, however it is computed."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torch import Tensor

from .._batches import first_marked
from .._capture.batch_axis import BatchAxis, Share, indices_of, is_lookup
from .._capture.recording import Call, Recording


class _Lookup(NamedTuple):
    call: int
    axis: int
    indices: int
    share: Share | None
    inputs: list[int]  # Those that the indices come from.


def _picks(recording: Recording, call: Call) -> Iterable[tuple[int, int]]:
    if call.traits.name == "one_hot":
        return [(-1, call.operands[0])]
    return indices_of(call) if is_lookup(recording, call) else ()


class TokenCheck:
    """The runtime reads zeros for an index that is out of range, where PyTorch raises an error."""

    def __init__(self, recording: Recording, batch: BatchAxis, calls: list[int]) -> None:
        self._lookups: list[_Lookup] = []
        for index in calls:
            call = recording.calls[index]
            for axis, indices in _picks(recording, call):
                sources = [
                    recording.calls[one] for one in recording.sources([indices], range(index))
                ]
                read = {indices, *(symbol for one in sources for symbol in one.read)}
                floats = {one for one in read if recording.geometry(one).dtype.is_floating_point}
                if call.traits.name == "embedding":
                    floats &= recording.given.keys() - set(recording.inputs)
                # Otherwise it is the model's own choice, as neighbours are.
                if not floats and not any(one.traits.random for one in sources):
                    inputs = [one for one in recording.inputs if one in read]
                    self._lookups.append(
                        _Lookup(index, axis, indices, batch.share(indices), inputs)
                    )

    def __bool__(self) -> bool:
        return bool(self._lookups)

    def run(
        self, recording: Recording, given: dict[int, Tensor], samples: int, names: Mapping[int, str]
    ) -> None:
        """`recording` is for this number of samples, and `names` has each input's."""
        for index, axis, symbol, share, inputs in self._lookups:
            call = recording.calls[index]
            (indices,) = recording.evaluate([symbol], given, index)
            table = call.results[0] if call.traits.name == "one_hot" else call.operands[0]
            rows = recording.geometry(table).shape[axis]
            least = -rows if call.traits.name in ("index", "index_put") else 0
            by_sample = share.by_sample(indices, samples) if share else indices[None]
            if not (bad := first_marked((by_sample < least) | (by_sample >= rows), by_sample)):
                continue
            found = f"sample {bad[0]} has" if share else "the batch has"
            source = " or ".join(f"'{names[one]}'" for one in inputs) or "the model's own indices"
            if call.traits.name == "embedding":
                raise ValueError(
                    f"{found} the token {bad[1]} in {source}, but {call.place.owner} has a "
                    f"vocabulary of 0 to {rows - 1}"
                )
            raise ValueError(
                f"{found} the index {bad[1]}, from {source}, but the axis that {call.place.owner} "
                f"picks from has only 0 to {rows - 1}"
            )
