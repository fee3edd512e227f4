"""The runtime's forward and backward passes, as one node of PyTorch's autograd graph."""

import json
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._errors import BudgetError, UnsupportedModelError
from .._frames import users_line, warn
from .._progress import showing
from .._torch_internals import keeps_graph, version_of
from .program import Feed, Program

_MOST_MODELS = 256
_GLIMPSE = 64  # Elements of each output by which a replay is recognised.


class Device:
    """One wrapped model's runtime. It holds the activations of the latest forward pass alone."""

    def __init__(self, options: _core.Options, title: str) -> None:
        self.runner, self.title = _core.Runner(options), title
        self.lock = threading.RLock()
        self.waiting: weakref.ref[Pass] | None = None  # For its backward.
        # The outputs that got gradients the last time, which the next forward pass plans for.
        self.expected: weakref.WeakKeyDictionary[Program, frozenset[int]] = (
            weakref.WeakKeyDictionary()
        )
        self._described: weakref.WeakKeyDictionary[Program, dict[frozenset[int], _core.Model]]
        self._described = weakref.WeakKeyDictionary()
        self._models: OrderedDict[str, _core.Model] = OrderedDict()  # Programs can share one.
        self._loaded: tuple[_core.Model, int, _core.Precision] | None = None
        self._precisions: set[str] = set()  # Those that have been loaded.
        self._hosted: set[str] = set()  # The operators that a warning has named.
        self._trains = False
        self._last_training_plan: str | None = None

    def plan(self) -> str | None:
        """That of the last training call, or without one, of the last call."""
        with self.lock:
            if self._loaded and (self._trains or not self._last_training_plan):
                return self.runner.plan()
            return self._last_training_plan

    def _model(self, program: Program, differentiated: frozenset[int]) -> _core.Model:
        known = self._described.setdefault(program, {})
        if differentiated not in known:
            description = program.describe(differentiated)
            if program.host_tasks:  # Its description does not say what they compute.
                return known.setdefault(differentiated, program.host_tasks.model(description))
            if description not in self._models:
                self._models[description] = _core.Model(description)
                if len(self._models) > _MOST_MODELS:
                    self._models.popitem(last=False)
            known[differentiated] = self._models[description]
        return known[differentiated]

    def load(self, program: Program, differentiated: frozenset[int]) -> None:
        self.waiting = None
        wanted = (
            self._model(program, differentiated),
            program.samples,
            _core.Precision[program.precision],
        )
        if wanted == self._loaded:
            return
        if self._loaded and self._trains and not differentiated:
            self._last_training_plan = self.runner.plan()
        self._loaded = None
        try:
            with showing(f"planning {self.title}"):
                self.runner.load(*wanted)
        except BudgetError as error:
            shapes = [list(one.port.geometry.shape) for one in program.feeds if one.port.per_sample]
            message = f"for {self.title} on {' and '.join(map(str, shapes))}, {error}"
            raise BudgetError(message, error.memory, error.least_bytes) from None
        self._loaded, self._trains = wanted, bool(differentiated)
        if program.host_tasks and (differentiated or not self._hosted):
            self._warn_of_host_tasks(program)
        if program.precision in ("fp16", "bf16") and program.precision not in self._precisions:
            self._precisions.add(program.precision)
            if note := self.runner.precision_note():
                warn(note)

    def _warn_of_host_tasks(self, program: Program) -> None:
        plan = json.loads(self.runner.plan())
        if not self._hosted.issuperset(plan["host_operators"]):
            self._hosted.update(plan["host_operators"])
            warn(program.host_tasks.warning(plan))

    def load_expected(self, program: Program) -> frozenset[int]:
        every = frozenset(place for place, one in enumerate(program.outputs) if one.gradient)
        differentiated = self.expected.get(program, every)
        self.load(program, differentiated)
        return differentiated

    def slot(self, feed: Feed) -> Any:
        return (self.runner.input if feed.port.per_sample else self.runner.parameter)(feed.slot)

    def gradient(self, feed: Feed) -> Tensor | None:
        runner = self.runner
        find = runner.input_gradient if feed.port.per_sample else runner.parameter_gradient
        slot = find(feed.slot)
        if slot is None:
            return None
        gradient = feed.port.read(slot)
        return gradient.to_sparse(1) if feed.sparse else gradient


def _glimpse(output: Tensor) -> Tensor:
    places = torch.linspace(0, output.numel() - 1, _GLIMPSE, dtype=torch.float64).long()
    return output.detach().take(places).float().nan_to_num(0, 0, 0)


class Pass:
    """One call's trip through the runtime. It keeps what it needs to run its forward again."""

    def __init__(
        self,
        device: Device,
        program: Program,
        tensors: Sequence[Tensor],
        seed: int,
        first_sample: int,
    ) -> None:
        self._device, self._program, self._seed = device, program, seed
        self._first_sample = first_sample
        self._tensors = [one.detach() for one in tensors]
        self._line = users_line()
        self._differentiated: frozenset[int] = frozenset()
        self._versions: list[int | None] = []
        self._glimpses: list[Tensor] = []

    def run(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        feeds = zip(self._program.feeds, tensors, strict=True)
        outputs: Sequence[Tensor] = _Node.apply(self, *[x for feed, x in feeds if feed.gradient])
        return outputs

    def _compute(self) -> list[Tensor]:
        device, program = self._device, self._program
        for feed, tensor in zip(program.feeds, self._tensors, strict=True):
            feed.port.write(device.slot(feed), tensor)
        device.runner.forward(self._seed, self._first_sample)
        device.waiting = weakref.ref(self)
        return [one.port.read(device.runner.output(i)) for i, one in enumerate(program.outputs)]

    def forward(self) -> list[Tensor]:
        device, program = self._device, self._program
        with device.lock:
            self._differentiated = device.load_expected(program)
            outputs = self._compute()
            for place, feed in enumerate(program.feeds):
                if feed.measured:
                    self._tensors[place].copy_(feed.port.read(device.slot(feed)))
                if self._differentiated and program.may_change(feed):
                    self._tensors[place] = self._tensors[place].clone()
        if self._differentiated:
            self._versions = list(map(version_of, self._tensors))
            self._glimpses = list(map(_glimpse, outputs))
        return outputs

    def _replay(self, differentiated: frozenset[int]) -> None:
        """Its running statistics stay in the runtime's slots, so they are not updated twice."""
        self._device.load(self._program, differentiated)
        self._differentiated = differentiated
        if list(map(version_of, self._tensors)) == self._versions and all(
            (_glimpse(output) - first).norm() <= 1e-3 * first.norm() + 1e-6
            for output, first in zip(self._compute(), self._glimpses, strict=True)
            if output.is_floating_point()
        ):
            return
        self._device.waiting = None
        raise RuntimeError(
            f"a weight or an input of {self._device.title} has been modified by an inplace "
            f"operation since its call{self._line}, whose gradient needs it as it was; call "
            "backward() before optimizer.step(), and give each call a tensor of its own"
        )

    def backward(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        device, program = self._device, self._program
        if torch.is_grad_enabled():
            raise UnsupportedModelError(
                f"create_graph=True asks for a second derivative of {device.title}, called"
                f"{self._line}, which Overspill does not compute. Leave that model unwrapped, or "
                "estimate the penalty from the difference between two calls"
            )
        given = {place: one for place, one in enumerate(gradients) if one is not None}
        wanting = [feed for feed in program.feeds if feed.gradient]
        if not given:
            return [None] * len(wanting)
        with device.lock:
            device.expected[program] = differentiated = frozenset(given)
            if (
                not device.waiting
                or device.waiting() is not self
                or differentiated != self._differentiated
            ):
                self._replay(differentiated)
            for place, gradient in given.items():
                program.outputs[place].port.write(device.runner.output_gradient(place), gradient)
            device.waiting = None
            device.runner.backward()
            return list(map(device.gradient, wanting))

    def fixed(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Those of its outputs that have no gradient."""
        pairs = zip(outputs, self._program.outputs, strict=True)
        return [tensor for tensor, output in pairs if not output.gradient]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, one: Pass, *_wanting_gradients: Tensor) -> tuple[Tensor, ...]:
        outputs = one.forward()
        context.one = one
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*one.fixed(outputs))
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if context.one is None:
            raise RuntimeError(
                "Trying to backward through a wrapped model a second time; give the first backward "
                "retain_graph=True"
            )
        one = context.one
        if not keeps_graph():
            context.one = None  # A loss that is kept for a log must not keep the batch.
        return None, *one.backward(gradients)
