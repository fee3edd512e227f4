"""Compares an imported model with the eager one on a small batch, and refuses it if they differ."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._batches import as_array
from .._capture.subject import Modes, Subject
from .._capture.tracing import Tracing
from .._errors import UNKNOWN_CAUSE, UnsupportedModelError
from .._losses.elementwise import Elementwise
from .._lowering.lowered import Lowered
from .._lowering.values import Value
from .._syncing.optimizer_state import moment_name
from .._syncing.weights import State
from .causes import why_gradients_differ
from .trials import Outcome, WithoutDropout, distance, noise, trial

# PyTorch runs the same kernels on a recording as on its model, so there the results all but match.
_REPLAY_TOLERANCE = 1e-3
_OUTPUT_TOLERANCE = 1e-3
# One ReLU, maximum or neighbour that rounding tips the other way moves a gradient this much.
_GRADIENT_TOLERANCE = 5e-2

_PROBE = Elementwise(Value.__mul__, mean=False)


def text_of(lowered: Lowered) -> str:
    """What PyTorch and the runtime each compute."""
    calls = [
        (call.op, call.text, call.operands)
        for one in lowered.tracings
        for call in one.recording.calls
    ]
    return f"{calls} {lowered.describe(_PROBE, None)}"


def _worst(actual: Outcome, expected: Outcome) -> str:
    return max(
        expected.gradients,
        key=lambda name: float(
            (actual.gradients[name] - expected.gradients[name]).norm().nan_to_num(math.inf)
        ),
    )


def check_backward(
    subject: Subject, tracing: Tracing, state: State, sample: Sequence[Tensor]
) -> None:
    """Refuses a model whose hooks or custom functions change its gradients."""
    functions = list(dict.fromkeys(use.function for use in tracing.take.functions))

    def compare() -> None:
        replayed = trial(subject, tracing, sample, state.trainable())

        def differing() -> list[str]:
            return _other_gradients(trial(subject, subject, sample, state.trainable()), replayed)

        if names := differing():
            cause = why_gradients_differ(subject, functions, lambda: not differing())
            raise UnsupportedModelError(
                f"the gradient of {names[-1]} differs from the eager model's: {cause}"
            )

    compare()
    if functions:
        with _perturbed(state.trainable().values()):
            compare()


@contextmanager
def _perturbed(parameters: Iterable[Tensor]) -> Iterator[None]:
    """Moves the weights, since initial zeros hide earlier layers and no clamp saturates yet."""
    originals = [(one, one.data) for one in parameters]
    try:
        for one, values in originals:
            one.data = 3 * values + (0 if values.any() else 0.1 * noise(values, 3))
        yield
    finally:
        for one, values in originals:
            one.data = values


def _other_gradients(eager: Outcome, replayed: Outcome) -> list[str]:
    typical = max(float(gradient.norm()) for gradient in eager.gradients.values())
    return [
        name
        for name, gradient in eager.gradients.items()
        if (replayed.gradients[name] - gradient).norm()
        > _REPLAY_TOLERANCE * gradient.norm() + 1e-5 * typical
    ]


def _run_lowered(
    lowered: Lowered, state: State, sample: Sequence[Tensor], weights: Tensor
) -> tuple[Outcome, Outcome]:
    """The runtime's outcome in training, whose output is the loss, and that in evaluation."""
    options = _core.Options()
    options.batch_size, options.device, options.momentum = len(sample[0]), "cpu", 0.5
    core = _core.Trainer(lowered.model(_PROBE, None), options)
    state.upload(core)
    inputs = [as_array(x) for x in sample]
    predicted = lowered.prediction.join(core.predict(inputs), lowered.prediction_order)
    targets = [as_array(x) for x in _PROBE.read(weights, lowered.output, len(sample[0])).inputs]
    # A first step leaves the gradient in the momentum, where no weight has rounded it.
    loss = core.step(
        inputs + targets, np.empty(0, np.int32), [_core.ParameterGroup(0, 0.5, 0, 0, 0, 0, False)]
    )
    gradients = {
        name: torch.from_numpy(core.tensor(moment_name(1, name))).view(own.shape)
        for name, own in state.trainable().items()
    }
    return Outcome(torch.tensor(loss), gradients), Outcome(predicted, {})


def check_lowered(
    subject: Subject, modes: Modes, lowered: Lowered, state: State, sample: Sequence[Tensor]
) -> None:
    """Compares `lowered`, which has no dropout, with the eager model.

    A difference counts only if it is ten times what a rounding-sized change of the inputs causes.
    """

    def eager(training: bool, *, nudged: bool = False) -> Outcome:
        subject.set_modes(modes if training else None)
        inputs = [
            x * (1 + 1e-5 * noise(x, 2)) if nudged and x.is_floating_point() else x for x in sample
        ]
        with WithoutDropout():
            return trial(subject, subject, inputs, state.trainable() if training else None)

    trained, predicted = eager(True), eager(False)
    weights = noise(trained.output, 1)
    ours, our_prediction = _run_lowered(lowered, state, sample, weights)

    error = distance([our_prediction.output], [predicted.output])
    if error > _OUTPUT_TOLERANCE and error > 10 * distance(
        [eager(False, nudged=True).output], [predicted.output]
    ):
        raise UnsupportedModelError(
            f"the imported model's output differs from the eager model's by {error:.2%}; "
            + UNKNOWN_CAUSE
        )
    loss_error = float(
        (ours.output - (trained.output * weights).sum()).abs() / trained.output.norm()
    )
    error = distance(ours.gradients.values(), trained.gradients.values())
    if error > _GRADIENT_TOLERANCE or loss_error > _GRADIENT_TOLERANCE:
        nudged = eager(True, nudged=True)
        if max(error, loss_error) > 10 * distance(
            nudged.gradients.values(), trained.gradients.values()
        ):
            raise UnsupportedModelError(
                f"in training, the imported model differs from the eager one: by {loss_error:.2%} "
                f"in its output, and by {error:.2%} in its gradients, most in that of "
                f"{_worst(ours, trained)}; {UNKNOWN_CAUSE}"
            )
