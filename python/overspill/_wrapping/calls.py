"""Runs each call of a wrapped model: records it, finds its program, and computes its tensors."""

import json
import random
from collections import OrderedDict
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .._capture.autocast import enclosing_region
from .._capture.batch_axis import BatchAxis
from .._capture.recorder import is_recording
from .._checking.functions import FunctionTrials
from .._errors import UnsupportedModelError, explaining_refusal
from .._frames import users_line, warn
from .._lowering.graph import describe_refusals
from .._options import Resources
from .._progress import showing
from .._ranks.averaging import Averaging
from .._ranks.team import team_for
from .._syncing.stale import warn_if_stale
from .._threads import IMPORTING
from .._torch_internals import norms_taking_one_value
from . import hooks
from .capture import Capture
from .handing_out import hand_out
from .passes import Device, Pass
from .program import Program, Receive
from .stages import BlockedLayerError, Obstacle

_MOST_PROGRAMS = 256
_NARROW = (torch.uint8, torch.int8, torch.int16)
_SUSPICIOUS_MISSES = 8  # In a row, for inputs of one shape.


class Calls:
    def __init__(self, model: nn.Module, resources: Resources, seed: int | None) -> None:
        warn_if_stale(model, "is wrapped")
        self.model, self.resources, self.seed = model, resources, seed
        self._seeds = None if seed is None else random.Random(seed)
        team = team_for(distributed=resources.distributed, may_start=False)
        self._is_shared = team.size > 1
        self.averaging = Averaging(model, team)
        self._device = Device(resources.options(team.core), type(model).__name__)
        self._programs: OrderedDict[object, Program] = OrderedDict()
        self._misses: list[object] = []  # The inputs' shapes in the latest calls that were new.
        self._warnings: set[str] = set()
        self._outlines: set[object] = set()
        self._late_operators: set[str] = set()
        self._functions = FunctionTrials(model, set(), fallback=resources.fallback)

    @property
    def plan(self) -> dict[str, Any] | None:
        text = self._device.plan()
        if text is None:
            return None
        plan = dict(json.loads(text))
        return plan | {"host_operators": sorted({*plan["host_operators"], *self._late_operators})}

    def rehearse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Checks and plans a call, which leaves no trace in the model."""
        capture, program = self._record(args, kwargs, rehearsal=True)
        capture.undo()
        if program.runs:
            with self._device.lock:
                self._device.load_expected(program)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_recording():  # A wrapped model around this one takes it as a part of itself.
            return self.model.forward(*args, **kwargs)
        capture, program = self._record(args, kwargs, rehearsal=False)
        differentiable = torch.is_grad_enabled() or any(capture.outputs.values())
        with (
            capture.undone_on_failure(),
            torch.set_grad_enabled(differentiable),
            torch.autocast("cpu", enabled=False),
        ):
            hand_out(program, capture.held, self._compute(program, capture), capture.device)
            return capture.result

    def _record(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, rehearsal: bool
    ) -> tuple[Capture, Program]:
        if torch.is_grad_enabled():
            hooks.refuse_module_hooks(self.model)
        norms = norms_taking_one_value() if self._is_shared else nullcontext()
        with IMPORTING, norms, explaining_refusal(self.resources.fallback_remark):
            capture = self._capture(args, kwargs, rehearsal=rehearsal)
            with capture.undone_on_failure():
                recorder = capture.recorder
                hooks.refuse_tensor_hooks(recorder, capture.held)
                hooks.refuse_other_gradients(
                    self._functions.with_other_gradients(recorder.functions, capture.samples)
                )
                self._check_inputs(capture)
                self._outlines.add(capture.outline)
                return capture, self._program_for(capture)

    def _capture(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, rehearsal: bool
    ) -> Capture:
        """Calls the model again each time that a custom function turns out to be opaque."""
        while True:
            try:
                capture = Capture(
                    self.model,
                    args,
                    kwargs,
                    rehearsal=rehearsal,
                    follows_autocast=self._follows_autocast(),
                    shows_widening=self.resources.is_narrow and not self._follows_autocast(),
                    known=self._outlines,
                    opaque=self._functions.opaque,
                )
            except Exception as failure:
                if not self._functions.note_failure(failure):
                    raise
            else:
                if not self._functions.note_uses(capture.recorder.functions, capture.samples):
                    return capture
                capture.undo()

    def _follows_autocast(self) -> bool:
        """Outside autocast, a loop expects the 32-bit outputs that the model has always given."""
        resources = self.resources
        return not resources.precision or (resources.is_narrow and enclosing_region() is not None)

    def _check_inputs(self, capture: Capture) -> None:
        title = self._device.title
        if not capture.names:
            raise UnsupportedModelError(
                f"{title} got no tensor{users_line()}; pass it the batch as one, and convert "
                "arrays or draw noise before the call"
            )
        if capture.samples == 0:
            raise ValueError(f"{title} got a batch without samples")
        for symbol, name in capture.names.items():
            x = capture.recording.given[symbol]
            if x.dtype == torch.float64:
                self._warn_once(f"the input '{name}' of {title} is rounded to 32-bit floats")
            if forward_ad.unpack_dual(x).tangent is not None:
                raise UnsupportedModelError(
                    f"{title} has no forward-mode derivative{users_line()}; leave it unwrapped"
                )

    def _program_for(self, capture: Capture) -> Program:
        key = capture.key
        if program := self._programs.get(key):
            self._programs.move_to_end(key)
            self._misses.clear()
            return program
        with showing(f"reading {self._device.title}"):
            program = self._programs[key] = self._compile(capture)
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs.popitem(last=False)
        if program.left_out and not self.resources.fallback:
            del self._programs[key]
            raise UnsupportedModelError(_listed(program.left_out))
        self._late_operators |= {one.what.split()[0].rstrip(",") for one in program.left_out}
        for op in sorted(program.rounded_operators):
            self._warn_once(f"{op} on integers is computed in 32-bit floats, exact to 2^24")
        for call in capture.recording.calls:
            dtype = capture.recording.geometry(call.results[0]).dtype
            if dtype in _NARROW and call.traits.name in ("add", "mul", "neg", "rsub", "sub"):
                self._warn_once(
                    f"{call.place} computes with {dtype}, which here does not wrap around"
                )
        shapes = list(map(capture.recording.geometry, capture.recording.inputs))
        self._misses = [*self._misses[1 - _SUSPICIOUS_MISSES :], shapes]
        if self._misses == [shapes] * _SUSPICIOUS_MISSES:
            self._warn_once(
                f"{self._device.title} computes something new at every call, so each is planned "
                "anew, which is slow; keep a number that changes in a tensor"
            )
        return program

    def _compile(self, capture: Capture) -> Program:
        joined = None
        if capture.samples > 1:
            try:
                return Program(capture.batch_axis(), capture.outputs, self.resources)
            except UnsupportedModelError as refusal:
                joined = str(refusal)
            except BlockedLayerError as blocked:
                joining = [one for one in blocked.obstacles if one.joins_samples]
                if not joining:
                    raise _refusal(blocked) from None
                joined = f"{joining[0].place} calls {joining[0].what}"
        try:
            program = Program(
                BatchAxis(capture.recording, None, 1), capture.outputs, self.resources
            )
        except BlockedLayerError as blocked:
            raise _refusal(blocked) from None
        if joined:
            self._warn_once(
                f"the batch cannot be cut into tiles, which takes more memory: {joined}"
            )
        return program

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            warn(warning)

    def _seed_for(self, program: Program) -> int:
        if not program.is_random:
            return 0
        return self._seeds.getrandbits(62) if self._seeds else int(torch.randint(1 << 62, ()))

    def _compute(self, program: Program, capture: Capture) -> dict[int, Tensor]:
        recording, given = program.recording, capture.recording.given
        tensors = {symbol: one.cpu() for symbol, one in given.items()}
        program.tokens.run(recording, tensors, program.samples, capture.names)
        recording.run(program.before, tensors)
        outputs: Any = ()
        seed = self._seed_for(program) if program.runs else 0
        first_sample, seed = self.averaging.place_call(program.samples, seed)
        if program.runs:
            fed = [tensors[feed.port.symbol] for feed in program.feeds]
            outputs = Pass(self._device, program, fed, seed, first_sample).run(fed)
        for step in program.after:
            if not isinstance(step, Receive):
                recording.run([step], tensors)
                continue
            symbol = program.outputs[step.output].port.symbol
            tensors[symbol] = outputs[step.output]
            if step.owns:
                tensors |= recording.views_of(symbol, tensors[symbol])
        for symbol in program.changed_inputs:
            given[symbol].copy_(tensors[symbol])
        return tensors


def _listed(obstacles: list[Obstacle]) -> str:
    lines = describe_refusals((one.what, one.place) for one in obstacles)
    return "\n  ".join(["Overspill does not support:", *lines])


def _refusal(blocked: BlockedLayerError) -> UnsupportedModelError:
    return UnsupportedModelError(
        _listed(blocked.obstacles)
        + f"\nPyTorch could take that over, but not the layers from {blocked.layer.place} on. Wrap "
        "the parts of the model before and after it separately, such as its backbone and its head"
    )
