"""Compares an imported model with the eager one on a small batch, and refuses it if they differ."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._batches import Output, as_array
from .._capture.subject import STATISTICS, Modes, Subject, describe_failure
from .._capture.trace import Trace
from .._errors import UNKNOWN_CAUSE, UnsupportedModelError
from .._losses.elementwise import Elementwise
from .._lowering.lowered import Lowered
from .._lowering.values import Value
from .._syncing.optimizer_state import moment_name
from .._syncing.weights import State
from .causes import where_sample_changes, why_gradients_differ, why_outputs_differ
from .random_draws import foreign_draws
from .trials import (
    CustomFunctions,
    Outcome,
    RunningStatistics,
    WithoutDropout,
    distance,
    noise,
    trial,
)

# PyTorch runs the same kernels on a trace as on its model, so there the results all but match.
_TRACE_TOLERANCE = 1e-4
_OUTPUT_TOLERANCE = 1e-3
_STATISTICS_TOLERANCE = 1e-4
# One ReLU, maximum or neighbour that rounding tips the other way moves a gradient this much.
_GRADIENT_TOLERANCE = 5e-2

_REPLAY_FAILURES = (RuntimeError, IndexError, ValueError, AssertionError)


def reproduces(subject: Subject, trace: Trace, sample: Sequence[Tensor], expected: Tensor) -> bool:
    """Whether a trace gives the eager output, as one made for another shape need not."""
    try:
        return distance([trial(subject, trace, sample).output], [expected]) <= _TRACE_TOLERANCE
    except _REPLAY_FAILURES:
        return False


def _worst(actual: Outcome, expected: Outcome) -> str:
    return max(
        expected.gradients,
        key=lambda name: float(
            (actual.gradients[name] - expected.gradients[name]).norm().nan_to_num(math.inf)
        ),
    )


def check_trace(
    subject: Subject, trace: Trace, state: State, sample: Sequence[Tensor]
) -> tuple[list[str], frozenset[str]]:
    """Refuses a trace that lost a custom backward, or froze random numbers from outside PyTorch.

    Returns the custom functions, whose backward was only sampled, and the trainable parameters
    that get no gradient.
    """
    if places := foreign_draws(subject, sample):
        raise UnsupportedModelError(
            f"{', '.join(places)} draws random numbers from NumPy or Python, which export "
            "would freeze into constants; draw them in the data loader"
        )
    functions = CustomFunctions()
    with functions.over(subject):
        eager = trial(subject, subject, sample, state.trainable())
    try:
        traced = trial(subject, trace, sample).output
    except _REPLAY_FAILURES as failure:
        raise UnsupportedModelError(
            f"the exported model raises {describe_failure(failure)}. The eager model runs, and "
            f"beyond that {UNKNOWN_CAUSE}"
        ) from failure
    if distance([traced], [eager.output]) > _TRACE_TOLERANCE:
        raise UnsupportedModelError(
            "the exported model's output differs from the eager model's: "
            + why_outputs_differ(subject, sample)
        )

    def compare(eager: Outcome) -> None:
        traced = trial(subject, trace, sample, state.trainable())
        if differs := _other_gradients(eager, traced):
            cause = why_gradients_differ(
                subject, list(functions.kinds), lambda: not _other_gradients(run_eager(), traced)
            )
            raise UnsupportedModelError(
                f"the gradient of {differs[-1]} differs from the eager model's: {cause}"
            )

    def run_eager() -> Outcome:
        return trial(subject, subject, sample, state.trainable())

    compare(eager)
    if functions.uses:
        with _perturbed(state.trainable().values()):
            compare(run_eager())
    return list(functions.uses), eager.unused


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


def _other_gradients(eager: Outcome, traced: Outcome) -> list[str]:
    typical = max(float(gradient.norm()) for gradient in eager.gradients.values())
    return [
        name
        for name, gradient in eager.gradients.items()
        if (traced.gradients[name] - gradient).norm()
        > 10 * _TRACE_TOLERANCE * gradient.norm() + 1e-5 * typical
    ]


def check_samples_apart(
    subject: Subject, trace: Trace, sample: Sequence[Tensor], output: Output
) -> None:
    """The first sample's output must not change with the others, if BatchNorm is kept out of it."""
    others = [torch.cat([x[:1], x[:1].expand_as(x[1:])]) for x in sample]
    with WithoutDropout(), RunningStatistics():
        first, second = (
            output.split(trial(subject, subject, inputs).output)[0] for inputs in (sample, others)
        )
    if distance([second], [first]) <= _TRACE_TOLERANCE:
        return
    with WithoutDropout(), RunningStatistics():
        place = where_sample_changes(subject, trace, sample, others)
    raise UnsupportedModelError(
        "a sample's output depends on the other samples of its batch, which only BatchNorm may "
        f"join; {f'they meet in {place}' if place else UNKNOWN_CAUSE}"
    )


def _why_predictions_differ(subject: Subject, lowered: Lowered, sample: Sequence[Tensor]) -> str:
    """The runtime runs each sample as if it were the only one. The subject is in evaluation."""

    def output_of(inputs: Sequence[Tensor], row: int) -> Tensor:
        return lowered.prediction.split(trial(subject, subject, inputs).output)[row]

    for cause, others, row in (
        ("its place in the batch", [x.roll(1, 0) for x in sample], 1),
        ("the size of the batch", [torch.cat([x, x]) for x in sample], 0),
    ):
        with suppress(*_REPLAY_FAILURES):
            if distance([output_of(others, row)], [output_of(sample, 0)]) > _TRACE_TOLERANCE:
                place = where_sample_changes(subject, lowered.traces[1], sample, others, row)
                return f"a sample's output depends on {cause}{f', from {place}' if place else ''}"
    return UNKNOWN_CAUSE


def _statistics_of(norm: str) -> list[str]:
    return [f"{norm}.{name}" for name in STATISTICS]


def _run_lowered(
    lowered: Lowered, state: State, sample: Sequence[Tensor], weights: Tensor
) -> tuple[Outcome, Outcome]:
    """The runtime's outcome in training, whose output is the loss, and that in evaluation."""
    options = _core.Options()
    options.batch_size, options.device, options.momentum = len(sample[0]), "cpu", 0.5
    probe = Elementwise(Value.__mul__, mean=False)
    core = _core.Trainer(lowered.model(probe, None), options)
    state.upload(core)
    inputs = [as_array(x) for x in sample]
    predicted = lowered.prediction.join(core.predict(inputs), lowered.prediction_order)
    targets = [as_array(x) for x in probe.read(weights, lowered.output, len(sample[0])).inputs]
    # A first step leaves the gradient in the momentum, where no weight has rounded it.
    loss = core.step(
        inputs + targets, np.empty(0, np.int32), [_core.ParameterGroup(0, 0.5, 0, 0, 0, 0, False)]
    )
    gradients = {
        name: torch.from_numpy(core.tensor(moment_name(1, name))).view(own.shape)
        for name, own in state.trainable().items()
    }
    statistics = {
        name: torch.from_numpy(core.tensor(name))
        for norm in lowered.side_norms
        for name in _statistics_of(norm)
    }
    return Outcome(torch.tensor(loss), gradients, statistics=statistics), Outcome(predicted, {})


def check_lowered(
    subject: Subject, modes: Modes, lowered: Lowered, state: State, sample: Sequence[Tensor]
) -> list[str]:
    """Compares `lowered`, which has no dropout, with the eager model.

    A difference counts only if it is ten times what a rounding-sized change of the inputs causes.
    Returns the side norms whose statistics differ, which is no reason to refuse the model.
    """

    def eager(training: bool, *, nudged: bool = False) -> Outcome:
        subject.set_modes(modes if training else None)
        inputs = [
            x * (1 + 1e-5 * noise(x, 2)) if nudged and x.is_floating_point() else x for x in sample
        ]
        with WithoutDropout() if training else nullcontext():
            return trial(subject, subject, inputs, state.trainable() if training else None)

    trained, predicted = eager(True), eager(False)
    if list(trained.output.shape) != lowered.output.shape_for(len(sample[0])):
        raise UnsupportedModelError("the model's output does not grow in proportion to the batch")
    weights = noise(trained.output, 1)
    ours, our_prediction = _run_lowered(lowered, state, sample, weights)

    error = distance([our_prediction.output], [predicted.output])
    if error > _OUTPUT_TOLERANCE and error > 10 * distance(
        [eager(False, nudged=True).output], [predicted.output]
    ):
        raise UnsupportedModelError(
            f"the imported model's output differs from the eager model's by {error:.2%}: "
            + _why_predictions_differ(subject, lowered, sample)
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

    def error_of(norm: str, outcome: Outcome) -> float:
        names = _statistics_of(norm)
        return distance(
            map(outcome.statistics.__getitem__, names), map(trained.statistics.__getitem__, names)
        )

    differing = [
        norm for norm in lowered.side_norms if error_of(norm, ours) > _STATISTICS_TOLERANCE
    ]
    nudged = eager(True, nudged=True) if differing else trained
    return [norm for norm in differing if error_of(norm, ours) > 10 * error_of(norm, nudged)]
