"""Turns a PyTorch model into the runtime's, for each shape and set of modes that it meets."""

import contextlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from ._batches import Inputs, Place, Signature, as_tensor, first_marked, flatten
from ._capture.subject import Modes, Subject
from ._capture.trace import Trace
from ._checking import comparisons
from ._checking.tokens import check_tokens
from ._checking.trials import small_batch, trial
from ._errors import UnsupportedModelError
from ._frames import warn
from ._lowering.lowered import Lowered, stays_fixed
from ._syncing.changes import changed, hidden_state_of, parts_of, settings_of
from ._syncing.stale import warn_if_stale
from ._syncing.weights import State
from ._threads import IMPORTING, without_warnings
from ._torch_internals import BatchNorm, Dropout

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
    def __init__(
        self,
        model: nn.Module,
        example: Inputs,
        trained: Mapping[int, int],
        modes: Modes,
        *,
        batch_size: int | None,
        any_length: bool,
    ) -> None:
        placed = _read_example(example)
        warn_if_stale(model, "is imported")
        tensors = list(placed.values())
        self._model, self._parts, self._settings = model, parts_of(model), settings_of(model)
        self.batch_size = len(tensors[0]) if batch_size is None else batch_size
        self._any_length = any_length
        self._subject = Subject(model, trained, list(placed))
        self._signature = Signature.of(self._subject.positional, placed)
        self.names = self._signature.names
        self._sample = small_batch(tensors, min(max(self.batch_size, 2), 4))
        # Inputs to check again once they vary: tokens, and the likes of a mask without padding.
        self._unvaried = {
            place
            for place, x in enumerate(self._sample)
            if not x.is_floating_point() or (x == x[:1]).all()
        }
        self._warnings: dict[str, bool] = {}  # Whether each has been given.
        self._skipped_norms: dict[str, str] = {}  # As `Lowered` takes them.
        self._lowered: OrderedDict[object, Lowered] = OrderedDict()
        self._traces: dict[Modes | None, list[Trace]] = {}
        # For the modes that have been checked, the trained parameters that get no gradient.
        self._checked: dict[Modes, frozenset[str]] = {}
        with _importing():
            self.example_output = self._try_example(tensors, modes)
            self.state = State(model, self._subject, trained)
        self.first = self.lowered(self._sample, modes)

    def _note_warning(self, warning: str) -> None:
        self._warnings.setdefault(warning, False)

    def unused(self, modes: Modes) -> frozenset[str]:
        """The trained parameters that get no gradient, after `lowered` for these modes."""
        return self._checked[modes]

    def _try_example(self, example: list[Tensor], modes: Modes) -> Tensor:
        self._subject.set_modes(modes)
        try:
            trial(self._subject, self._subject, self._sample)  # It may fill caches.
            before = hidden_state_of(self._subject.model)
            output = trial(self._subject, self._subject, self._sample).output
        except UnsupportedModelError:
            raise
        except Exception as failure:
            raise ValueError(
                f"the model fails on {len(self._sample[0])} samples like those of "
                f"{self.describe(example)}: {self._subject.blame(failure)}"
            ) from failure
        if mutated := changed(before, hidden_state_of(self._subject.model)):
            names = ", ".join(".".join(filter(None, key)) for key in mutated)
            raise UnsupportedModelError(
                f"each call of the model changes {names}, which export would freeze into a constant"
            )
        return output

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
            for known in (self._lowered, self._traces, self._checked):
                known.clear()
        self._settings = settings

    def describe(self, inputs: Sequence[Tensor]) -> str:
        return " and ".join(
            f"'{name}' of shape {list(x.shape)}" for name, x in zip(self.names, inputs, strict=True)
        )

    def read(self, inputs: Inputs) -> list[Tensor]:
        return self._signature.check(inputs, any_length=self._any_length)

    def check_samples_apart(self, lowered: Lowered, inputs: Sequence[Tensor], modes: Modes) -> None:
        """Repeats the check that samples are independent, once a real batch varies an input."""
        for place in sorted(self._unvaried):
            x = inputs[place]
            if different := first_marked(x != x[:1], x):
                self._subject.set_modes(modes)
                rows = [0, different[0], len(x) // 2, -1]
                sample = [
                    one[rows].float() if one.is_floating_point() else one[rows] for one in inputs
                ]
                with _importing():
                    comparisons.check_samples_apart(
                        self._subject, lowered.traces[0], sample, lowered.output
                    )
                self._unvaried.remove(place)

    def lowered(self, inputs: Sequence[Tensor], modes: Modes) -> Lowered:
        key = (modes, *[x.shape[1:] for x in inputs])
        if key not in self._lowered:
            with _importing(), without_warnings():
                self._check_once(modes)
                self._lowered[key] = self._lower(inputs, modes)
            if max(self._subject.output_counts) > 1:
                self._note_warning(
                    "the model returns several tensors, and only the first is trained on"
                )
            for norm, reason in self._lowered[key].skipped.items():
                self._note_warning(stays_fixed(norm, reason))
            for op in sorted(self._lowered[key].rounded_operators):
                self._note_warning(f"{op} on integers is computed in 32-bit floats, exact to 2^24")
            for warning in [one for one, given in self._warnings.items() if not given]:
                self._warnings[warning] = True
                warn(warning)
            if len(self._lowered) > _MOST_SHAPES:
                self._lowered.popitem(last=False)
        self._lowered.move_to_end(key)
        return self._lowered[key]

    def _lower(self, inputs: Sequence[Tensor], modes: Modes) -> Lowered:
        own = all(
            x.shape[1:] == known.shape[1:] for x, known in zip(inputs, self._sample, strict=True)
        )
        if own:
            sample, traces = self._sample, [self._traces[one][0] for one in (modes, None)]
        else:
            sample = small_batch(inputs, 2)
            traces = [self._trace_for(one, sample, inputs) for one in (modes, None)]
        return Lowered(traces, self.state, self.names, sample, self._skipped_norms)

    def _trace(self, modes: Modes | None, sample: Sequence[Tensor]) -> Trace:
        self._subject.set_modes(modes)
        trace = Trace(self._subject, sample, any_length=self._any_length)
        self._traces.setdefault(modes, []).append(trace)
        del self._traces[modes][1:-3]  # The example's, and the latest.
        return trace

    def _trace_for(
        self, modes: Modes | None, sample: list[Tensor], inputs: Sequence[Tensor]
    ) -> Trace:
        """An earlier trace if it is right for this shape, or else a new one."""
        self._subject.set_modes(modes)
        try:
            expected = trial(self._subject, self._subject, sample).output
        except Exception as failure:
            if isinstance(failure, IndexError):  # Name a bad token, if the example's trace can.
                with contextlib.suppress(RuntimeError, IndexError):
                    check_tokens(self._traces[modes][0], self.names, inputs)
            example = [x[:1].expand(len(inputs[0]), *x.shape[1:]) for x in self._sample]
            raise ValueError(
                f"the model cannot take {self.describe(inputs)}, where the example had "
                f"{self.describe(example)}: {self._subject.blame(failure)}"
            ) from failure
        for trace in self._traces[modes]:
            if comparisons.reproduces(self._subject, trace, sample, expected):
                return trace
        return self._trace(modes, sample)

    def _check_once(self, modes: Modes) -> None:
        if modes in self._checked:
            return
        subject, sample = self._subject, self._sample
        traces = [
            self._traces[one][0] if one in self._traces else self._trace(one, sample)
            for one in (modes, None)
        ]
        probe = Lowered(
            traces, self.state, self.names, sample, self._skipped_norms, without_dropout=True
        )
        subject.set_modes(modes)
        functions, unused = comparisons.check_trace(subject, traces[0], self.state, sample)
        if functions:
            self._note_warning(
                f"export replaces the backward of {', '.join(functions)} by the gradient of its "
                "forward; the two agree on the example, and must do so everywhere"
            )
        comparisons.check_samples_apart(subject, traces[0], sample, probe.output)
        self._check_lowered(probe, modes)
        self._checked[modes] = unused

    def _check_lowered(self, probe: Lowered, modes: Modes) -> None:
        """If only the side norms fail the check, they are skipped and the model is accepted."""
        subject, state, sample = self._subject, self.state, self._sample
        try:
            faulty = dict.fromkeys(
                comparisons.check_lowered(subject, modes, probe, state, sample),
                "running each sample alone gives it other statistics",
            )
        except (ValueError, RuntimeError) as failure:
            if not probe.side_norms:
                raise
            faulty = dict.fromkeys(probe.side_norms, f"with such norms, {failure}")
            skipped = self._skipped_norms | faulty
            bare = Lowered(probe.traces, state, self.names, sample, skipped, without_dropout=True)
            comparisons.check_lowered(subject, modes, bare, state, sample)
        self._skipped_norms |= faulty
