"""Turns a PyTorch model into the runtime's, for each shape and set of modes that it meets."""

import contextlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ._batches import Inputs, Place, Signature, as_tensor, flatten
from ._capture.subject import Modes, Subject
from ._capture.tracing import Take, Tracing, varying_axes
from ._checking import comparisons
from ._checking.functions import FunctionTrials
from ._checking.probes import Probe, Verdict
from ._checking.repeats import check_repeats
from ._checking.trials import trial
from ._errors import UnsupportedModelError
from ._frames import warn
from ._lowering.lowered import Lowered, stays_fixed
from ._progress import showing
from ._syncing.changes import changed, parts_of, settings_of
from ._syncing.stale import warn_if_stale
from ._syncing.weights import State
from ._threads import IMPORTING, without_warnings
from ._torch_internals import BatchNorm, Dropout, backward_hooks_of

_MOST_SHAPES = 256
_SEQUENCE_LAYERS = (nn.Embedding, nn.MultiheadAttention, nn.RNNBase)


def modes_of(model: nn.Module) -> Modes:
    return tuple(module.training for module in model.modules())


def warn_of_evaluation_mode(model: nn.Module) -> None:
    affected = (BatchNorm, Dropout)
    if not any(modes_of(model)) and any(isinstance(one, affected) for one in model.modules()):
        warn(
            "the model is in evaluation mode, so it trains without dropout and with fixed "
            "BatchNorm statistics; call model.train() unless that is meant"
        )


def takes_sequences(model: nn.Module) -> bool:
    return any(isinstance(module, _SEQUENCE_LAYERS) for module in model.modules())


def _read_example(example: Inputs) -> dict[Place, Tensor]:
    tensors = {place: as_tensor(x, "each example input") for place, x in flatten(example).items()}
    shapes = [list(x.shape) for x in tensors.values()]
    if not shapes or not all(
        shape and 0 not in shape and shape[0] == shapes[0][0] for shape in shapes
    ):
        raise ValueError(
            "the example inputs must all have the batch as their first axis, and not be empty, "
            f"but are {shapes}"
        )
    return tensors


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    with IMPORTING, torch.inference_mode(False), torch.enable_grad():
        yield


class Importer:
    """With `every_output`, training computes all that the model returns, and not just the first."""

    def __init__(
        self,
        model: nn.Module,
        example: Inputs,
        trained: Mapping[int, int],
        modes: Modes,
        *,
        batch_size: int | None,
        any_length: bool,
        may_be_narrow: bool = False,
        every_output: bool = False,
        cache: Path | None = None,
        fallback: bool = False,
    ) -> None:
        placed = _read_example(example)
        warn_if_stale(model, "is imported")
        tensors = list(placed.values())
        self._model, self._parts, self._settings = model, parts_of(model), settings_of(model)
        self.batch_size = len(tensors[0]) if batch_size is None else batch_size
        self._samples = max(self.batch_size, 2)  # As it is recorded.
        self._any_length, self._every_output, self._cache = any_length, every_output, cache
        self._subject = Subject(model, trained, list(placed))
        self._fallback = fallback
        self._functions = FunctionTrials(
            self._subject.model, self._subject.opaque, fallback=fallback
        )
        self._subject.may_be_narrow = may_be_narrow
        self._signature = Signature.of(self._subject.positional, placed)
        self.names = self._signature.names
        self._probe = Probe(tensors, min(self._samples, 4))
        self._sample = self._probe.shapes
        self._example = self.describe(tensors)
        self._warnings: set[str] = set()
        self._lowered: OrderedDict[object, Lowered] = OrderedDict()
        self._varying: dict[Modes, tuple[int, ...]] = {}  # For the modes that have been checked.
        self.state = State(model, self._subject, trained)
        self.first = self.lowered(self._sample, modes)

    def warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            warn(warning)

    def warn_of_other_outputs(self, lowered: Lowered) -> None:
        """For a loss that reads the first output alone."""
        for tracing in lowered.tracings:
            types = [tracing.recording.geometry(one).dtype for one in tracing.outputs]
            if sum(one.is_floating_point for one in types) > 1:
                self.warn_once(
                    "the model returns several tensors, and only the first is trained on"
                )

    def example_output(self, modes: Modes) -> Tensor:
        """The first output on a few samples, which may be cropped."""
        subject = self._subject
        with _importing(), without_warnings(), self._blaming(self._sample):
            subject.set_modes(modes)
            shapes, _ = self._probe.cropped(subject)
            return trial(subject, subject, self._probe.values(shapes)).output

    def follow_settings(self) -> None:
        """If the model's plain attributes have changed, it is imported anew when next needed."""
        if parts_of(self._model) != self._parts:
            raise ValueError(
                "the model has other layers or parameters than when the trainer was made; make a "
                "new trainer"
            )
        settings = settings_of(self._model)
        for (name, key), value in changed(self._settings, settings).items():
            vars(self._subject.model.get_submodule(name))[key] = value
            self._lowered.clear()
            self._varying.clear()
        self._settings = settings

    def describe(self, inputs: Sequence[Tensor]) -> str:
        return " and ".join(
            f"'{name}' of shape {list(x.shape)}" for name, x in zip(self.names, inputs, strict=True)
        )

    def read(self, inputs: Inputs) -> list[Tensor]:
        return self._signature.check(inputs, any_length=self._any_length)

    def lowered(self, inputs: Sequence[Tensor], modes: Modes) -> Lowered:
        key = _key(inputs, modes)
        if key not in self._lowered:
            notes = []
            with _importing(), without_warnings(), showing(f"reading {type(self._model).__name__}"):
                if modes not in self._varying:
                    notes = self._check(modes)
                if key not in self._lowered:
                    self._lowered[key] = self._lower(inputs, modes, self._varying[modes])
            lowered = self._lowered[key]
            notes += [stays_fixed(norm, reason) for norm, reason in lowered.skipped.items()]
            notes += [
                f"{op} on integers is computed in 32-bit floats, exact to 2^24"
                for op in sorted(lowered.graph.rounded_operators)
            ]
            for note in notes:
                self.warn_once(note)
            if len(self._lowered) > _MOST_SHAPES:
                self._lowered.popitem(last=False)
        self._lowered.move_to_end(key)
        return self._lowered[key]

    @contextlib.contextmanager
    def _blaming(self, inputs: Sequence[Tensor]) -> Iterator[None]:
        """Turns a failure of the model's own code into an error that names the inputs."""
        try:
            yield
        except UnsupportedModelError:
            raise
        except Exception as failure:
            if not self._subject.raised(failure):
                raise
            problem = f"fails on samples like those of {self._example}, or on more or fewer of them"
            if inputs is not self._sample:
                example = [x[:1].expand(len(inputs[0]), *x.shape[1:]) for x in self._sample]
                problem = (
                    f"cannot take {self.describe(inputs)}, where the example had "
                    f"{self.describe(example)}"
                )
            raise ValueError(f"the model {problem}: {self._subject.blame(failure)}") from failure

    def _trace(self, inputs: Sequence[Tensor], modes: Modes, samples: int) -> list[Tracing]:
        tracings = []
        for one in (modes, None):
            self._subject.set_modes(one)
            tracings.append(Tracing(self._subject, inputs, samples))
        return tracings

    def _lower(self, inputs: Sequence[Tensor], modes: Modes, varying: tuple[int, ...]) -> Lowered:
        with self._blaming(inputs):
            tracings = self._trace(inputs, modes, self._samples)
        return Lowered(
            tracings,
            self.state,
            self.names,
            every_output=self._every_output,
            varying=varying,
            fallback=self._fallback,
        )

    def _find_opaque_functions(self) -> None:
        while True:
            try:
                take = Take.undone(self._subject, self._sample, len(self._sample[0]))
            except Exception as failure:
                if not self._functions.note_failure(failure):
                    raise
            else:
                if not self._functions.note_uses(take.functions, len(self._sample[0])):
                    return

    def _check(self, modes: Modes) -> list[str]:
        """Lowers the example, refuses what would not train as in PyTorch, and returns warnings."""
        subject, sample = self._subject, self._sample
        with self._blaming(sample):
            for one in (modes, None) if self._fallback else ():
                subject.set_modes(one)
                self._find_opaque_functions()
            subject.set_modes(modes)
            check_repeats(subject, sample, self._samples)
            varying = varying_axes(subject, sample) if self._any_length else ()
        lowered = self._lower(sample, modes, varying)
        if len(lowered.unused(lowered.differentiated)) == len(self.state.trained):
            raise ValueError("the model's output depends on no trainable parameter")
        with self._blaming(sample):
            self._compare(lowered, modes)
        self._lowered[_key(sample, modes)], self._varying[modes] = lowered, varying
        uses = lowered.tracings[0].take.functions
        functions = dict.fromkeys(f"{one.function.__name__} in {one.place.owner}" for one in uses)
        warning = (
            f"the trainer replaces the backward of {', '.join(functions)} by the gradient of its "
            "forward; the two agree on the example, and must do so everywhere"
        )
        return [warning] if functions else []

    def _compare(self, lowered: Lowered, modes: Modes) -> None:
        subject, state = self._subject, self.state
        has_own_backward = lowered.tracings[0].take.has_own_backward or any(
            map(backward_hooks_of, subject.model.modules())
        )
        verdict = Verdict(self._cache, comparisons.text_of(lowered))
        if not has_own_backward and verdict.has_passed():
            return
        subject.set_modes(modes)
        shapes, is_small = self._probe.cropped(subject)
        if not is_small and not has_own_backward:
            return
        tracings, sample = lowered.tracings, self._probe.values(shapes)
        if shapes is not self._sample:
            tracings = self._trace(sample, modes, len(sample[0]))
        if has_own_backward:
            subject.set_modes(modes)
            comparisons.check_backward(subject, tracings[0], state, sample)
        probe = Lowered(tracings, state, self.names, without_dropout=True, fallback=self._fallback)
        comparisons.check_lowered(subject, modes, probe, state, sample)
        verdict.note_pass()


def _key(inputs: Sequence[Tensor], modes: Modes) -> object:
    return modes, *[x.shape[1:] for x in inputs]
