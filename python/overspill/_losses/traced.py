"""Makes the user's own loss a part of the runtime's plan, so that no output has to leave it."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .._batches import Output
from .._capture.batch_axis import BatchAxis, Share
from .._capture.placeholder import Placeholder
from .._capture.trace import Trace
from .._checking.tokens import TokenCheck
from .._errors import NoRuleError
from .._lowering.graph import Json
from .._lowering.interpreter import Lowering
from .._lowering.values import Value
from .._threads import IMPORTING, without_warnings
from .._torch_internals import tree_leaves
from .._wrapping.capture import Capture
from .base import NewTarget

if TYPE_CHECKING:
    from .._lowering.lowered import Lowered

_LARGEST_CONSTANT = 1 << 16  # Elements.
_MOST_FORMS = 3  # For one shape. A loss that keeps changing is cheaper in PyTorch.


class _Holder(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, outputs: Any, *targets: Any) -> Any:
        return self.function(outputs, *targets)


class TracedLoss:
    """One recording of the loss. It is its own form, and holds none of a batch's tensors.

    If it `is_shared` with other ranks, it has one more target: the weight of this rank's share.
    """

    def __init__(
        self, capture: Capture, outputs: Sequence[Tensor], lowered: "Lowered", *, is_shared: bool
    ) -> None:
        self._is_shared = is_shared
        recording, samples = capture.recording, capture.samples
        self._batch = capture.batch_axis() if samples > 1 else BatchAxis(recording, None, 1)
        self._trace, self._values = Trace(recording, self._batch), lowered.values
        self._outputs = list(map(capture.recorder.symbol_of, outputs))
        self._targets = [one for one in recording.inputs if one not in self._outputs]
        self._result = capture.result.symbol
        self._calls = recording.sources([self._result], range(len(recording.calls)))
        self._tokens = TokenCheck(recording, self._batch, self._calls)
        self._constants = {
            symbol: one.detach().cpu().clone()
            for symbol, one in recording.given.items()
            if symbol not in recording.inputs
        }
        reached = recording.reached_from([self._result])
        self.differentiated = [place for place, one in enumerate(self._outputs) if one in reached]
        if self._batch.share(self._result) or not self.differentiated:
            raise NoRuleError

    def read(self, capture: Capture) -> list[Tensor]:
        """The targets of a call that has the same recording."""
        given = {
            symbol: one.detach().cpu()
            for symbol, one in capture.recording.given.items()
            if symbol not in self._outputs
        }
        self._tokens.run(capture.recording, given, capture.samples, capture.names)
        weight = [torch.ones(capture.samples, 1)] * self._is_shared
        return [given[symbol] for symbol in self._targets] + weight

    def lower(self, y: Value, output: Output, form: Any, target: NewTarget) -> Json:
        trace, lowering = self._trace, Lowering(y.graph, sums_samples=True, fp32=True)
        known: dict[int, Any] = self._constants | dict(
            zip(self._outputs, self._values, strict=True)
        )
        for symbol in self._targets:
            dtype = trace.recording.geometry(symbol).dtype
            known[symbol] = target(self._batch.shape(symbol), dtype).to(dtype)
        for symbol, value in known.items():
            lowering.define(trace.symbols[symbol], value)
        for index in self._calls:
            lowering.run(trace.calls[index])
        # The runtime adds up one term for each sample.
        share = lowering.read(trace.symbols[self._result]) * (1 / self._batch.samples)
        if self._is_shared:
            share *= target([1])
        return {"value": share.dense(tiled=True)}


def _is_plain(capture: Capture, weights: Container[int]) -> bool:
    """Whether the call made one number from its tensors, and did nothing else."""
    recording, result = capture.recording, capture.result
    outside = [one for symbol, one in recording.given.items() if symbol not in recording.inputs]
    written = {recording.memory(one) for call in recording.calls for one in call.written}
    return (
        isinstance(result, Placeholder)
        and result.numel() == 1
        and len(capture.outputs) == 1
        and not (capture.before.has_changed() or capture.before.has_drawn())
        and not any(id(one) in weights for one in outside)
        and not (capture.recorder.functions or capture.recorder.hooks or capture.draws.asked)
        and not any(call.traits.random for call in recording.calls)
        and not any(one.requires_grad or one.numel() > _LARGEST_CONSTANT for one in outside)
        and written.isdisjoint(recording.given)
    )


class Tracer:
    """Records the loss at every step, until it turns out to be one that only PyTorch can run."""

    def __init__(
        self, function: Callable[..., Any], weights: Container[int], *, is_shared: bool
    ) -> None:
        self._holder, self._weights, self._is_shared = _Holder(function), weights, is_shared
        self._has_given_up = False

    def trace(
        self, lowered: "Lowered", targets: Sequence[Any], samples: int
    ) -> tuple[TracedLoss, list[Tensor]] | None:
        """The loss with its target inputs, or None if it has to be a host task."""
        found = None
        if not self._has_given_up:
            # What is wrong with the loss or its targets shows when PyTorch runs it.
            with IMPORTING, without_warnings(), suppress(Exception):
                found = self._record(lowered, targets, samples)
        self._has_given_up = found is None
        return found and (found[0], found[0].read(found[1]))

    def _record(
        self, lowered: "Lowered", targets: Sequence[Any], samples: int
    ) -> tuple[TracedLoss, Capture] | None:
        tracing, ports = lowered.tracings[0], lowered.ports(samples)
        tensors = [one for one in tree_leaves(targets) if isinstance(one, Tensor)]
        if any(port.share != Share(0, 1) or port.shape[0] != 1 for port in ports) or any(
            one.shape[:1] != (samples,) or one.requires_grad for one in tensors
        ):
            return None
        outputs: list[Tensor] = [
            Placeholder.of(port.geometry, requires_grad=gradient)
            for port, gradient in zip(ports, tracing.take.gradients, strict=True)
        ]
        with torch.inference_mode(False), torch.enable_grad():
            capture = Capture(
                self._holder, (tracing.rebuild(outputs), *targets), {}, rehearsal=True
            )
            try:
                return (
                    (self._loss_for(capture, outputs, lowered), capture)
                    if _is_plain(capture, self._weights)
                    else None
                )
            finally:
                capture.undo()

    def _loss_for(self, capture: Capture, outputs: list[Tensor], lowered: "Lowered") -> TracedLoss:
        recording = capture.recording
        shapes = tuple(map(recording.geometry, recording.inputs))
        outside = [
            one for symbol, one in capture.recording.given.items() if symbol not in recording.inputs
        ]
        key = capture.key, repr([one.tolist() for one in outside])
        forms = lowered.traced_losses.setdefault(shapes, {})
        if key not in forms:
            if len(forms) == _MOST_FORMS:
                raise NoRuleError
            loss = TracedLoss(capture, outputs, lowered, is_shared=self._is_shared)
            rounded = set(lowered.graph.rounded_operators)
            lowered.model(loss, loss, capture.samples)  # It refuses what the runtime cannot do.
            if lowered.graph.rounded_operators != rounded:
                raise NoRuleError
            forms[key] = loss
        found: TracedLoss = forms[key]
        return found
