"""Runs the calls that have no rule in PyTorch, a tile at a time, while the plan waits.

A task has one result: all of its call's floats, or all of its integers, end to end for each sample.
Its gradient comes from running the call again under autograd.
"""

import copy
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._capture.autocast import Casting, converted
from .._capture.batch_axis import ACROSS, BatchAxis
from .._capture.shapes import made_up
from .._checking.trials import distance
from .._errors import NoRuleError
from .._torch_internals import without_autocast
from .graph import Graph
from .values import Value, is_integer

_TOLERANCE = 1e-3
_STEEP = 1e3  # A made-up gradient this large reaches where a backward clips.


class _Task:
    def __init__(self, batch: BatchAxis, index: int, *, integers: bool) -> None:
        self._batch, self._index = copy.copy(batch), index
        self._batch.forget_tensors()  # They would keep a batch alive.
        self.call = call = replace(batch.recording.calls[index], casting=Casting())
        self.results = [one for one in call.results if is_integer(self.dtype(one)) == integers]
        carried = [c for place, c in enumerate(call.carrying) if place != call.traits.unread]
        self.differentiable = [place for place, one in enumerate(carried) if one and not integers]
        self._stored = torch.int64 if integers else torch.float32
        self.is_shared = False  # It reads weights alone, and so runs once for the batch.
        self._seconds = 0.0  # For one sample.

    def dtype(self, symbol: int) -> torch.dtype:
        return converted(self._batch.recording.geometry(symbol).dtype, torch.float32)

    def step_seconds(self) -> float:
        return self._seconds * (1 if self.is_shared else self._batch.samples)

    def shape(self, symbol: int) -> tuple[int, ...]:
        """For one sample. A complex number is two floats."""
        return self._batch.shape(symbol) + ((2,) if self.dtype(symbol).is_complex else ())

    def _whole(self, symbol: int, rows: Tensor) -> Tensor:
        """PyTorch's tensor, from a row for each sample."""
        rows, share = rows.view(-1, *self.shape(symbol)), self._batch.share(symbol)
        if share:
            parts = rows.unflatten(share.axis + 1, (-1, share.inner)).movedim(0, share.axis + 1)
            whole = parts.flatten(share.axis, share.axis + 2)
        else:
            whole = rows[0]
        if self.dtype(symbol).is_complex:
            whole = torch.complex(*whole.unbind(-1))
        return whole.to(self.dtype(symbol), memory_format=torch.contiguous_format, copy=True)

    def _rows(self, symbol: int, whole: Tensor, samples: int) -> Tensor:
        if whole.shape != (expected := self._batch.shape(symbol, samples)):
            raise RuntimeError(
                f"{self.call.title} in {self.call.place} gives a tensor of {list(whole.shape)}, "
                f"and not {list(expected)}; its shapes must not depend on the data"
            )
        whole = torch.view_as_real(whole.resolve_conj()) if whole.is_complex() else whole
        share = self._batch.share(symbol)
        rows = share.by_sample(whole, samples) if share else whole.expand(samples, *whole.shape)
        return rows.reshape(samples, -1).to(self._stored)

    def _forward(self, inputs: Sequence[Tensor], samples: int) -> Tensor:
        call, given = self.call, iter(inputs)
        operands = [
            torch.zeros(self._batch.shape(symbol, samples), dtype=self.dtype(symbol))
            if place == call.traits.unread
            else self._whole(symbol, next(given))
            for place, symbol in enumerate(call.operands)
        ]
        results = replace(call, arguments=self._batch.arguments(self._index, samples)).compute(
            operands
        )
        pairs = zip(call.results, results, strict=True)
        return torch.cat(
            [self._rows(*pair, samples) for pair in pairs if pair[0] in self.results], 1
        )

    def _backward(
        self, inputs: Sequence[Tensor], slope: Tensor, wanted: Sequence[int], samples: int
    ) -> Sequence[Tensor]:
        inputs = [x.detach().requires_grad_(place in wanted) for place, x in enumerate(inputs)]
        leaves = [inputs[place] for place in wanted]
        with torch.enable_grad():
            result = self._forward(inputs, samples)
        if not result.requires_grad:
            return list(map(torch.zeros_like, leaves))
        found: Sequence[Tensor] = torch.autograd.grad(
            result, leaves, slope.view_as(result), materialize_grads=True
        )
        return found

    def run(self, samples: int, is_gradient: bool, inputs: list[Any], outputs: list[Any]) -> None:
        samples = 1 if self.is_shared else samples
        tensors = [
            torch.from_numpy(slot).view(
                torch.int64 if is_integer(self.dtype(one)) else torch.float32
            )
            for one, slot in zip(self.call.read, inputs, strict=False)
        ]
        if not is_gradient:
            result = self._forward(tensors, samples)
            torch.from_numpy(outputs[0]).view(self._stored).copy_(result.flatten())
            return
        wanted = [place for place, slot in enumerate(outputs) if slot is not None]
        slope = torch.from_numpy(inputs[-1]).view(torch.float32)
        gradients = self._backward(tensors, slope, wanted, samples)
        for place, gradient in zip(wanted, gradients, strict=True):
            terms = torch.from_numpy(outputs[place]).view(torch.float32)
            terms[: len(gradient)], terms[len(gradient) :] = gradient, 0

    def try_out(self) -> str | None:
        """Times it on made-up data. Returns why it cannot run a tile at a time, if that shows."""
        generator, read = torch.Generator().manual_seed(0), self.call.read
        samples = min(self._batch.samples, 2)

        def sample_of(symbol: int) -> Tensor:
            dtype = torch.float32 if self.dtype(symbol).is_complex else self.dtype(symbol)
            values = made_up(torch.empty(prod(self.shape(symbol)), dtype=dtype), generator)
            return values.to(torch.int64 if is_integer(dtype) else torch.float32)

        def outcome(chosen: Sequence[int]) -> list[Tensor]:
            """The results, and then the gradients."""
            inputs = [
                torch.cat([rows[one] for one in chosen]) if len(rows) > 1 else rows[0]
                for rows in data
            ]
            result = self._forward(inputs, len(chosen))
            found = [result.flatten()]
            if self.differentiable:
                slope = _STEEP * result.cos()
                found += self._backward(inputs, slope, self.differentiable, len(chosen))
            return found

        def differ(ones: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
            return any(distance([a], [b]) > _TOLERANCE for a, b in zip(ones, others, strict=True))

        data = [
            [sample_of(one) for _ in range(samples if self._batch.share(one) else 1)]
            for one in read
        ]
        with (
            suppress(Exception),
            torch.no_grad(),
            torch.random.fork_rng([]),
        ):  # It may not take such data.
            first, start = outcome([0]), time.perf_counter()
            again = outcome([0])
            self._seconds = time.perf_counter() - start
            if differ(again, first):
                return "with results that differ from call to call"
            if any(len(rows) > 1 for rows in data):
                both = outcome([0, 1])
                # The gradient of a weight is the sum of the samples'.
                parts = zip(both, first, outcome([1]), strict=True)
                apart = [
                    a + b if whole.shape == a.shape else torch.cat([a, b]) for whole, a, b in parts
                ]
                return ACROSS if differ(both, apart) else None
        return None


class HostTasks:
    """Those of one graph."""

    def __init__(self) -> None:
        self._tasks: list[_Task] = []
        self._seconds: dict[str, float] = {}  # Of a training step, by the name.

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def add(self, task: _Task, *, training: bool) -> int:
        name = task.call.title
        self._seconds[name] = self._seconds.get(name, 0) + training * task.step_seconds()
        self._tasks.append(task)
        return len(self._tasks) - 1

    def _run(self, number: int, *args: Any) -> None:
        with torch.inference_mode(False), torch.no_grad(), without_autocast():
            self._tasks[number].run(*args)

    def model(self, description: str) -> _core.Model:
        return _core.Model(description, self._run) if self else _core.Model(description)

    def warning(self, plan: dict[str, Any]) -> str:
        seconds = {name: self._seconds[name] for name in plan["host_operators"]}
        step = plan["predicted_seconds"] + sum(seconds.values())
        listed = ", ".join(
            f"{name} (about {one / step:.0%} of a step)" if one else f"{name} (not timed)"
            for name, one in seconds.items()
        )
        return (
            f"Overspill has no kernel for these, so PyTorch runs them on the CPU, a tile at a "
            f"time: {listed}. fallback=False refuses them"
        )


@dataclass(frozen=True)
class Fallback:
    """Makes host tasks of one recording's calls before the index `end`."""

    tasks: HostTasks
    batch: BatchAxis
    end: int

    def lower(
        self, graph: Graph, index: int, operands: Sequence[Any], refusal: NoRuleError
    ) -> list[Value]:
        """Returns the call's results. Raises `refusal`, or a better one, if it cannot be a task."""
        call = self.batch.recording.calls[index]
        kinds = [_Task(self.batch, index, integers=one) for one in (False, True)]
        is_complex = any(kinds[0].dtype(one).is_complex for one in call.written)
        is_empty = any(0 in self.batch.shape(one) for one in (*call.read, *call.results))
        if index >= self.end or call.traits.random or call.statistics or is_complex or is_empty:
            raise refusal
        given = [x for place, x in enumerate(operands) if place != call.traits.unread]
        inputs = [
            (Value.constant(graph, x) if isinstance(x, Tensor) else x).dense(
                tiled=bool(self.batch.share(one))
            )
            for one, x in zip(call.read, given, strict=True)
        ]
        results = {}
        for integers, task in enumerate(kinds):
            if not task.results:
                continue
            if cause := task.try_out():
                raise NoRuleError(cause)
            task.is_shared = all(graph[one].shared for one in inputs)
            sizes = [prod(task.shape(one)) for one in task.results]
            node = graph.add(
                "host",
                inputs,
                [sum(sizes)],
                element="i64" if integers else "f32",
                task=self.tasks.add(task, training=graph.training),
                name=call.title,
                elements=sum(sizes),
                integers=bool(integers),
                differentiable=task.differentiable,
            )
            for place, symbol in enumerate(task.results):
                part = Value.of(graph, node, [sum(sizes)]).narrow(
                    0, sum(sizes[:place]), sizes[place]
                )
                results[symbol] = part.reshape(task.shape(symbol)).to(task.dtype(symbol))
        return [results[symbol] for symbol in call.results]
