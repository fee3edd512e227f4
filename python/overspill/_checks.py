"""Compares an imported model with the eager one on a small batch, and refuses it if they differ."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from . import _core
from ._batches import Output, as_array
from ._errors import UnsupportedModelError
from ._losses.elementwise import Elementwise
from ._lowered import Lowered
from ._state import State
from ._subject import Modes, Subject
from ._tracing import Trace
from ._trials import Outcome, RunningStatistics, Steady, Watch, noise, trial
from ._values import Value

# PyTorch runs the same kernels on a trace as on its model, so there the results all but match.
_TRACE_TOLERANCE = 1e-4
_OUTPUT_TOLERANCE = 1e-3
# One ReLU, maximum or neighbour that rounding tips the other way moves a gradient this much.
_GRADIENT_TOLERANCE = 5e-2


def distance(actual: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """Relative, in L2, over the elements that are expected to be finite."""
    wrong = size = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape:
            return math.inf
        finite = theirs.isfinite()
        wrong += float(torch.linalg.vector_norm((ours.float() - theirs).where(finite, 0))) ** 2
        size += float(torch.linalg.vector_norm(theirs.where(finite, 0).float())) ** 2
    return math.inf if math.isnan(wrong) else math.sqrt(wrong / max(size, 1e-60))


def follows(subject: Subject, trace: Trace, sample: Sequence[Tensor], expected: Tensor) -> bool:
    """Whether a trace gives the eager output, as one made for another shape need not."""
    try:
        return distance([trial(subject, trace, sample).output], [expected]) <= _TRACE_TOLERANCE
    except (RuntimeError, IndexError, ValueError, AssertionError):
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
) -> list[str]:
    """Export drops a custom backward, and freezes what is drawn outside PyTorch.

    Returns the custom functions, whose backward can only be tried.
    """
    watch = Watch()
    with watch.over(subject):
        eager = trial(subject, subject, sample, state.trainable())
    if watch.random:
        raise UnsupportedModelError(
            f"{', '.join(watch.random)} draws random numbers from NumPy or Python, which export "
            "would freeze into constants; draw them in the data loader"
        )
    if not follows(subject, trace, sample, eager.output):
        raise UnsupportedModelError(
            "the exported model's output differs from the eager model's: it has random numbers "
            "or other state that export freezes into constants"
        )
    _compare_gradients(eager, trial(subject, trace, sample, state.trainable()), watch)
    if watch.functions:
        with _shaken(state.trainable().values()):
            eager, traced = (
                trial(subject, one, sample, state.trainable()) for one in (subject, trace)
            )
        _compare_gradients(eager, traced, watch)
    return list(watch.functions)


@contextmanager
def _shaken(parameters: Iterable[Tensor]) -> Iterator[None]:
    """At the start, zeros hide the layers before them, and no clamp is saturated."""
    originals = [(one, one.data) for one in parameters]
    try:
        for one, values in originals:
            one.data = 3 * values + (0 if values.any() else 0.1 * noise(values, 3))
        yield
    finally:
        for one, values in originals:
            one.data = values


def _compare_gradients(eager: Outcome, traced: Outcome, watch: Watch) -> None:
    typical = max(float(slope.norm()) for slope in eager.gradients.values())
    differs = [
        name
        for name, slope in eager.gradients.items()
        if (traced.gradients[name] - slope).norm()
        > 10 * _TRACE_TOLERANCE * slope.norm() + 1e-5 * typical
    ]
    if differs:
        cause = "a gradient hook"
        if watch.functions:
            cause = f"the backward of the custom autograd.Function {', '.join(watch.functions)}"
        raise UnsupportedModelError(
            f"the gradient of {differs[-1]} differs from the eager model's, since export drops "
            f"{cause}"
        )


def check_samples_apart(subject: Subject, sample: Sequence[Tensor], output: Output) -> None:
    """The first sample's output must not change with the others, if BatchNorm is kept out of it."""
    others = [torch.cat([x[:1], x[:1].expand_as(x[1:])]) for x in sample]
    with Steady(), RunningStatistics():
        first, second = (
            output.split(trial(subject, subject, inputs).output)[0] for inputs in (sample, others)
        )
    if distance([second], [first]) > _TRACE_TOLERANCE:
        raise UnsupportedModelError(
            "a sample's output depends on the other samples of its batch, which only BatchNorm "
            "may join; look for a view, an index or a mask that mixes them, and do not flatten "
            "an output whose batch is not its first axis"
        )


def _run_lowered(
    lowered: Lowered, state: State, sample: Sequence[Tensor], weights: Tensor
) -> tuple[Outcome, Outcome]:
    """In training, with the loss as the output, and in evaluation."""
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
        name: torch.from_numpy(core.tensor(f"__overspill__.moment1.{name}")).view(own.shape)
        for name, own in state.trainable().items()
    }
    return Outcome(torch.tensor(loss), gradients), Outcome(predicted, {})


def check_lowered(
    subject: Subject, modes: Modes, lowered: Lowered, state: State, sample: Sequence[Tensor]
) -> None:
    """`lowered` is steady. A difference must also be far more than the model makes of rounding."""

    def eager(training: bool, *, nudged: bool = False) -> Outcome:
        subject.set_modes(modes if training else None)
        inputs = [
            x * (1 + 1e-5 * noise(x, 2)) if nudged and x.is_floating_point() else x for x in sample
        ]
        with Steady() if training else nullcontext():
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
            f"the imported model's output differs from the eager model's by {error:.2%}; it may "
            "depend on a sample's place in the batch, or on the batch's size"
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
                f"{_worst(ours, trained)}"
            )
