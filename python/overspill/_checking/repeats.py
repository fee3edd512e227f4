"""Refuses a model whose calls differ from each other, since a trainer records just one."""

from collections.abc import Sequence
from itertools import zip_longest

from torch import Tensor

from .._capture.placeholder import Placeholder
from .._capture.snapshot import Snapshot
from .._capture.subject import Subject
from .._capture.tracing import Take
from .._errors import UnsupportedModelError
from .._syncing.changes import changed, hidden_state_of
from .random_draws import foreign_draws

_REMEDY = "overspill.wrap follows such a model"


def _stored(subject: Subject) -> dict[str, Placeholder]:
    return {name: one for name, one in subject.named_tensors() if isinstance(one, Placeholder)}


def _two_calls(subject: Subject, inputs: Sequence[Tensor], samples: int) -> tuple[Take, list[str]]:
    """The first call, and the state that the second changes. The first may fill caches."""
    start = Snapshot(subject.model)
    try:
        first = Take(subject, inputs, samples)
        before, earlier = hidden_state_of(subject.model), _stored(subject)
        read = set(map(id, Take(subject, inputs, samples).recording.given.values()))
        after, later = hidden_state_of(subject.model), _stored(subject)
    finally:
        start.restore(generators=False)
    names = [".".join(filter(None, key)) for key in changed(before, after)]
    for name, one in earlier.items():
        from_data = one.recording is first.recording and (
            first.recording.memory(one.symbol) in first.recording.varying
        )
        if id(one) in read and (later.get(name) is not one or from_data):
            names.append(name)
    return first, names


def check_repeats(subject: Subject, inputs: Sequence[Tensor], samples: int) -> None:
    takes: list[Take] = []
    if places := foreign_draws(
        subject, lambda: takes.append(Take.undone(subject, inputs, samples))
    ):
        raise UnsupportedModelError(
            f"{', '.join(places)} draws random numbers from NumPy or Python, which a trainer "
            f"would freeze into constants; draw them in the data loader. {_REMEDY}"
        )
    again, mutated = _two_calls(subject, inputs, samples)
    if mutated:
        raise UnsupportedModelError(
            f"each call of the model changes {', '.join(mutated)}, which a trainer would freeze "
            f"into a constant. {_REMEDY}"
        )
    pairs = zip_longest(takes[0].recording.calls, again.recording.calls)
    place = next((str((one or other).place) for one, other in pairs if one != other), None)
    if place := place or takes[0].first_other_tensor(again):
        raise UnsupportedModelError(
            f"two calls on one input differ, first in {place}, by state that a trainer freezes "
            f"into constants. {_REMEDY}"
        )
