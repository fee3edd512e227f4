"""Records one call of a wrapped model.

The model's own Python code runs at every call, so that whatever it branches on, appends to or
hooks into behaves as in PyTorch. Only its tensors get their values later.
"""

import copy
import inspect
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .._capture.batch_axis import BatchAxis
from .._capture.placeholder import doubled
from .._capture.places import describe_failure
from .._capture.recorder import Recorder
from .._capture.recording import Geometry
from .._capture.snapshot import Snapshot, slots_of
from .._errors import UnsupportedModelError
from .._threads import without_warnings


class _Draws:
    """The random tensors that a call asks for."""

    def __init__(self) -> None:
        self._made: list[Tensor] = []
        self.asked = False

    def make(self, draw: Callable[[], Tensor], _geometry: Geometry) -> Tensor:
        self.asked = True
        self._made.append(draw())
        return self._made[-1]

    def repeat(self, _draw: Callable[[], Tensor], geometry: Geometry) -> Tensor:
        """The real call's own numbers where they fit, so that a random branch goes the same way."""
        self.asked = True
        earlier = self._made.pop(0) if self._made else None
        fits = earlier is not None and earlier.shape == geometry.shape
        return earlier if fits else geometry.zeros().contiguous()


class Capture:
    """With `rehearsal`, no random number is drawn, and the call is to be undone.

    A call whose `outline` is among the `known` ones will probably not be repeated, and so less is
    saved for undoing it.
    """

    def __init__(
        self,
        model: nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        rehearsal: bool,
        follows_autocast: bool = False,
        shows_widening: bool = False,
        known: Container[object] = (),
        opaque: Collection[Any] = (),
    ) -> None:
        self.model, self._arguments = model, (args, kwargs)
        self._leaves = dict(_leaves_of(self._by_name(), "", set()))
        inputs = {name: one for name, one in self._leaves.items() if isinstance(one, Tensor)}
        if any(isinstance(one, nn.Parameter) for one in inputs.values()):
            weights = set(map(id, model.parameters()))
            inputs = {name: one for name, one in inputs.items() if id(one) not in weights}
        self._inputs = list(inputs.values())
        self.device = self._inputs[0].device if inputs else torch.device("cpu")
        self.samples = next((len(x) for x in self._inputs if x.dim()), 1)
        self._follows_autocast, self._opaque = follows_autocast, opaque
        self._shows_widening = shows_widening
        self.draws = draws = _Draws()
        self.outline = model.training, *(x.shape for x in self._inputs)
        self.before = Snapshot(model, args, kwargs, deep=self.outline not in known)
        self.recorder = Recorder(
            model,
            self._inputs,
            draw=draws.repeat if rehearsal else draws.make,
            follows_autocast=follows_autocast,
            shows_widening=shows_widening,
            opaque=opaque,
        )
        self.recording = self.recorder.recording
        self.names = {
            symbol: name[1:].replace("]", "", 1)
            for symbol, name in zip(self.recording.inputs, inputs, strict=True)
        }
        with self.undone_on_failure():
            self.result = self._call(self.recorder, args, kwargs)
        self.held = {one.symbol: one for one in self.recorder.survivors()}
        # Whether each tensor that the model returned or stored needs a gradient.
        self.outputs = {
            symbol: self.recorder.needs_gradient(one) for symbol, one in self.held.items()
        }

    def _call(self, recorder: Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return recorder.record(lambda: self.model.forward(*args, **kwargs))

    def _by_name(self) -> dict[str, Any]:
        args, kwargs = self._arguments
        parameters = inspect.signature(self.model.forward).parameters.values()
        names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
        names += [f"input{place}" for place in range(len(names), len(args))]
        return dict(zip(names, args, strict=False)) | kwargs

    @property
    def key(self) -> object:
        """Calls with equal keys compute the same from their tensors."""
        recording = self.recording
        parts: list[Any] = [
            recording.calls,
            recording.symbols,
            recording.inputs,
            self.outputs.items(),
        ]
        return tuple(tuple(part) for part in parts)

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.undo()
            raise

    def undo(self) -> None:
        self.before.restore(generators=self.before.has_drawn())
        self.result, self.held = None, {}

    def batch_axis(self) -> BatchAxis:
        """Calls the model again, with twice the samples, and undoes that call.

        Raises:
            UnsupportedModelError: The model does not take that as just more samples.
        """
        batches = [x for x in self._inputs if x.shape[:1] == (self.samples,)]
        try:
            return self._axis_with(batches)
        except UnsupportedModelError:
            # A mask between steps looks like a batch, if there are as many steps as samples.
            others = [x for x in batches if x is batches[0] or x.shape != (self.samples,) * 2]
            if len(others) == len(batches):
                raise
        return self._axis_with(others)

    def _axis_with(self, batches: list[Tensor]) -> BatchAxis:
        after, drew = Snapshot(self.model, *self._arguments, deep=True), self.before.has_drawn()
        self.before.restore(generators=drew)
        inputs = [doubled(x) if id(x) in map(id, batches) else x for x in self._inputs]
        kept = {id(one): one for one in self._leaves.values()}
        swaps = kept | dict(zip(map(id, self._inputs), inputs, strict=True))
        recorder = Recorder(
            self.model,
            inputs,
            draw=self.draws.repeat,
            follows_autocast=self._follows_autocast,
            shows_widening=self._shows_widening,
            opaque=self._opaque,
        )
        try:
            with without_warnings():
                self._call(recorder, *copy.deepcopy(self._arguments, dict(swaps)))
        except Exception as failure:
            raise UnsupportedModelError(
                f"{recorder.places.of_failure(failure)} works only for this size of the batch, "
                f"and at another raises {describe_failure(failure)}"
            ) from None
        finally:
            after.restore(generators=drew)
            recorder.fill_constants()
        return BatchAxis(self.recording, recorder.recording, self.samples)


def _leaves_of(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """What an argument holds, also in its attributes, each named as the model would write it."""
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[tuple[str, Any]] | None
    if isinstance(value, Mapping):
        parts = [(f"{name}[{key}]", one) for key, one in value.items()]
    elif isinstance(value, tuple | list):
        parts = [(f"{name}[{place}]", one) for place, one in enumerate(value)]
    elif isinstance(value, Tensor | ModuleType) or callable(value):
        parts = None
    else:
        keys = [*getattr(value, "__dict__", ()), *slots_of(value)]
        parts = [(f"{name}.{key}", getattr(value, key, None)) for key in keys] or None
    if parts is None:
        yield name, value
    for inner, one in parts or ():
        yield from _leaves_of(one, inner, seen)
