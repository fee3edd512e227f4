"""Records a trainer's model once, for all the steps that have the same shapes and modes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedModelError
from .._torch_internals import preserving_draws, tree_map_only
from .batch_axis import BatchAxis
from .placeholder import Placeholder
from .recorder import Recorder
from .recording import Geometry, Operand
from .searches import with_searches
from .snapshot import Snapshot
from .subject import Subject
from .trace import Trace


def placeholders_like(inputs: Iterable[Tensor], samples: int) -> list[Tensor]:
    """Contiguous batches of that many samples, with any floats in 32 bits."""
    return [
        Placeholder.of(
            Geometry.of(
                torch.empty(
                    (samples, *x.shape[1:]),
                    dtype=torch.float32 if x.is_floating_point() else x.dtype,
                    device="meta",
                )
            )
        )
        for x in inputs
    ]


class Take:
    """One recorded call. It leaves placeholders wherever the model stores its tensors."""

    def __init__(self, subject: Subject, inputs: Sequence[Tensor], samples: int) -> None:
        given = placeholders_like(inputs, samples)
        recorder = Recorder(
            subject.model,
            given,
            changing=subject.changing_tensors(),
            shows_widening=subject.may_be_narrow,
            opaque=subject.opaque,
        )
        redraws: list[None] = []
        with preserving_draws(lambda: redraws.append(None)):
            result = recorder.record(lambda: subject.call(given))
        tensors = subject.tensors_of(result)
        self.recording = recorder.recording
        self.outputs = list(map(recorder.symbol_of, tensors))
        self.gradients = list(map(recorder.needs_gradient, tensors))
        places = iter(range(len(tensors)))
        self.structure = tree_map_only(Tensor, lambda _: Operand(next(places)), result)
        self.functions = recorder.functions
        stored = (one for one in recorder.survivors() if one.symbol not in self.outputs)
        varying, memory = self.recording.varying, self.recording.memory
        # Where it made a tensor from its inputs that it has kept, and not returned.
        self.stored_at = next((one.place for one in stored if memory(one.symbol) in varying), None)
        # PyTorch's backward pass would run code of the user's, which no recording shows.
        self.has_own_backward = bool(self.functions or recorder.hooks or redraws)

    @staticmethod
    def undone(subject: Subject, inputs: Sequence[Tensor], samples: int) -> "Take":
        before = Snapshot(subject.model)
        try:
            return Take(subject, inputs, samples)
        finally:
            before.restore(generators=False)

    def first_other_tensor(self, other: "Take") -> str | None:
        """Where it first reads a tensor from outside that has other values in the other take."""
        own, others = self.recording, other.recording
        for call in own.calls:
            for symbol in set(call.read) & own.given.keys() - set(own.inputs):
                mine, theirs = own.given[symbol], others.given.get(symbol)
                if mine is not theirs and not _same_values(mine, theirs):
                    return str(call.place)
        return None


def _same_values(one: Tensor, other: Tensor | None) -> bool:
    if other is None or (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return bool(((one == other) | (one.isnan() & other.isnan())).all())


class Tracing:
    """The subject's calls in its present modes, for inputs of these shapes but for the batch.

    Raises whatever the model raises on such inputs.
    """

    def __init__(self, subject: Subject, inputs: Sequence[Tensor], samples: int) -> None:
        self.take = Take.undone(subject, inputs, samples)
        doubled = Take.undone(subject, inputs, 2 * samples)
        own, self.outputs = self.take.recording, self.take.outputs
        self._as_written = BatchAxis(own, doubled.recording, samples)
        if place := self.take.first_other_tensor(doubled):
            raise UnsupportedModelError(
                f"{place} makes a tensor in Python that depends on the size of the batch; make it "
                "with PyTorch's own functions, or use overspill.wrap"
            )
        self.batch = with_searches(self._as_written, self.outputs, own.given.keys() - own.varying)
        self.recording = self.batch.recording
        known = subject.tensor_names()
        given = self.recording.given.items()
        self.names = {symbol: known[id(one)] for symbol, one in given if id(one) in known}

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.recording, self.batch)

    def calls_for(self, outputs: Iterable[int], roots: Iterable[int] = ()) -> list[int]:
        return self.recording.sources(outputs, range(len(self.recording.calls)), roots)

    def given(self, inputs: Sequence[Tensor]) -> dict[int, Tensor]:
        return self.recording.given | dict(zip(self.recording.inputs, inputs, strict=True))

    def reached_from(self, outputs: Iterable[int]) -> set[int]:
        """The ids of the tensors from outside that get a gradient if these outputs do, by place."""
        symbols = [self.outputs[one] for one in outputs if self.take.gradients[one]]
        reached = self.recording.reached_from(symbols)
        return {id(one) for symbol, one in self.recording.given.items() if symbol in reached}

    def rebuild(self, tensors: Sequence[Tensor]) -> Any:
        """What the model returns, with these in place of its outputs."""
        return tree_map_only(Operand, lambda one: tensors[one.place], self.take.structure)

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Computes the first output in PyTorch, from the subject's own tensors."""
        tensors = self.given(inputs)
        recording = self._as_written.resized(len(inputs[0]))
        recording.run(range(len(recording.calls)), tensors)
        return tensors[self.outputs[0]]


def with_other_size(inputs: Iterable[Tensor], size: int, other: int) -> list[Tensor]:
    """Tensors without values, in which each axis of `size` but the batch's has the `other` size."""
    shapes = [(x, [other if one == size else one for one in x.shape[1:]]) for x in inputs]
    return [torch.empty(len(x), *shape, dtype=x.dtype, device="meta") for x, shape in shapes]


def varying_axes(subject: Subject, inputs: Sequence[Tensor]) -> tuple[int, ...]:
    """The axes of the first output that follow a length of the inputs."""

    def shape_for(given: Sequence[Tensor]) -> tuple[int, ...]:
        take = Take.undone(subject, given, 2)
        return take.recording.geometry(take.outputs[0]).shape

    own, varying = shape_for(inputs), set[int]()
    for size in {size for x in inputs for size in x.shape[1:]}:
        for other in (2 * size, max(size // 2, 1)):
            with suppress(Exception):  # That axis is no length, or cannot be so long.
                sizes = zip(own, shape_for(with_other_size(inputs, size, other)), strict=True)
                varying.update(axis for axis, pair in enumerate(sizes) if pair[0] != pair[1])
                break
    return tuple(sorted(varying))
