"""Records one call of a wrapped model.

The model's own Python code runs at every call, so that whatever it branches on, appends to or
hooks into behaves as in PyTorch. Only its tensors get their values later.
"""

import copy
import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .._capture.batch_axis import BatchAxis
from .._capture.placeholder import Placeholder, doubled
from .._capture.places import describe_failure
from .._capture.recorder import Recorder
from .._capture.recording import Geometry
from .._capture.snapshot import Snapshot, leaves_of
from .._errors import UnsupportedModelError
from .._threads import without_warnings
from .._torch_internals import tree_leaves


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
    """With `rehearsal`, no random number is drawn, and the call is to be undone."""

    def __init__(
        self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], *, rehearsal: bool
    ) -> None:
        self.model, self._arguments = model, (args, kwargs)
        self._leaves = dict(leaves_of(self._by_name(), "", set()))
        inputs = {name: one for name, one in self._leaves.items() if isinstance(one, Tensor)}
        inputs = {name: one for name, one in inputs.items() if not isinstance(one, nn.Parameter)}
        self._inputs = list(inputs.values())
        self.device = self._inputs[0].device if inputs else torch.device("cpu")
        self.samples = next((len(x) for x in self._inputs if x.dim()), 1)
        self.draws = draws = _Draws()
        self._strays: list[Placeholder] = []
        self._before = Snapshot(model, args, kwargs)
        self.recorder = Recorder(
            model, self._inputs, draw=draws.repeat if rehearsal else draws.make
        )
        self.recording = self.recorder.recording
        self.names = {
            symbol: name[1:].replace("]", "", 1)
            for symbol, name in zip(self.recording.inputs, inputs, strict=True)
        }
        with self.undone_on_failure():
            self.result = self._call(self.recorder, args, kwargs)
        self._held = self.recorder.survivors()
        # Whether each tensor that the model returned or stored needs a gradient.
        self.outputs = {one.symbol: self.recorder.needs_gradient(one) for one in self._held}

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
        """Leaves no placeholder in the model, nor in the lists to which its hooks append."""
        self._before.restore(generators=False)
        self.result, self._held = None, []
        _unlist(self.recorder.survivors(), lambda _: True)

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
        after = Snapshot(self.model, *self._arguments)
        drew = self._before.drew_before(after)
        self._before.restore(generators=drew)
        inputs = [doubled(x) if id(x) in map(id, batches) else x for x in self._inputs]
        kept = {id(one): one for one in self._leaves.values() if not isinstance(one, ModuleType)}
        swaps = kept | dict(zip(map(id, self._inputs), inputs, strict=True))
        recorder = Recorder(self.model, inputs, draw=self.draws.repeat)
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
            held = set(map(id, self._held))
            _unlist(
                recorder.survivors(), lambda items: not held.isdisjoint(map(id, tree_leaves(items)))
            )
            self._strays = recorder.survivors()
        return BatchAxis(self.recording, recorder.recording, self.samples)

    def finish(self, tensors: dict[int, Tensor]) -> dict[int, Tensor]:
        """Fills in the tensors that the model has returned or stored, and returns them."""
        held: dict[int, Tensor] = {one.symbol: one for one in self._held}
        for placeholder in (*self._held, *self._strays):
            if placeholder.symbol in self.outputs:
                placeholder.become(tensors[placeholder.symbol].to(self.device))
        return held


def _unlist(placeholders: list[Placeholder], chosen: Callable[[list[Any]], bool]) -> None:
    """Takes the items that are or hold placeholders out of the chosen lists, wherever those are."""
    if not placeholders:
        return
    unwanted = set(map(id, placeholders))
    holders = gc.get_referrers(*placeholders)
    items = [one for one in holders if type(one) in (tuple, dict)]
    for holder in holders + gc.get_referrers(*items):
        if (
            type(holder) is list
            and holder is not placeholders
            and holder is not holders
            and chosen(holder)
        ):
            holder[:] = [one for one in holder if unwanted.isdisjoint(map(id, tree_leaves(one)))]
