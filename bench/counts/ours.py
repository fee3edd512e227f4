"""Counts our step and each of its kernels, through `overspill-trace-step`."""

import json
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from torch import nn

from counts.machine_code import output_of, short_name
from counts.workloads import ROOT, Step
from overspill._capture.subject import Modes
from overspill._importer import Importer, modes_of, takes_sequences
from overspill._losses import Classification
from overspill._lowering.lowered import Lowered

TRACER = ROOT / "build/bin/overspill-trace-step"
MODULE = ROOT / "build/lib/liboverspill_cuda.so"


@dataclass
class Kernel:
    """A step's calls of one kind. tests/cuda_sim/traffic.hpp defines the traced bytes."""

    functions: tuple[str, ...]
    """Empty for a library."""
    launches: int = 0
    traced_launches: int = 0
    least_bytes: int = 0
    used_bytes: float = 0
    sector_bytes: float = 0
    moved_bytes: float = 0
    blocks: list[int] = field(default_factory=list)
    """Of each call's widest launch."""

    @property
    def sector_use(self) -> float:
        return self.used_bytes / self.sector_bytes


@dataclass(frozen=True)
class Trace:
    launches: int
    bytes: int
    kernels: dict[str, Kernel]
    """Those with the most bytes come first."""


class GraphImporter(Importer):
    """Nothing is trained here, so it does not run the model to compare results with PyTorch's."""

    def _compare(self, lowered: Lowered, modes: Modes) -> None:
        pass


@cache
def functions_by_offset() -> dict[int, str]:
    lines = output_of("nm", "--defined-only", "--demangle", TRACER).splitlines()
    names = {int(line.split()[0], 16): line.split(maxsplit=2)[2] for line in lines}
    origin = next(at for at, name in names.items() if name == "overspill::sim::log()")
    return {at - origin: name for at, name in names.items()}


def request_for(step: Step, precision: str) -> dict[str, Any]:
    batch, *shape = step.inputs[0].shape
    request = {"batch": batch, "optimizer": step.optimizer, "momentum": step.momentum}
    request["precision"] = precision
    if step.builtin:
        return request | {"builtin": step.builtin[0], "classes": step.builtin[1], "shape": shape}
    trained = {id(parameter): 0 for parameter in step.model.parameters()}
    lowered = GraphImporter(
        step.model,
        step.inputs,
        trained,
        modes_of(step.model),
        batch_size=batch,
        any_length=takes_sequences(step.model),
    ).first
    loss = Classification(nn.CrossEntropyLoss())
    return request | {"description": lowered.describe(loss, loss.usual_form(lowered.output))}


def trace_step(step: Step, precision: str = "fp32") -> Trace:
    reply = json.loads(output_of(TRACER, text=json.dumps(request_for(step, precision))))
    kernels: dict[str, Kernel] = {}
    for call in reply["calls"]:
        launches, times = call["kernels"], call["times"]
        names = [short_name(functions_by_offset()[one["offset"]]) for one in launches]
        functions = tuple(dict.fromkeys(names))
        kernel = kernels.setdefault(call.get("library") or ", ".join(functions), Kernel(functions))
        kernel.launches += times * call["launches"]
        kernel.least_bytes += times * call["bytes"]
        if not launches:
            continue
        kernel.traced_launches += times * (len(launches) + call["memsets"])
        kernel.used_bytes += times * sum(one["used_bytes"] for one in launches)
        kernel.sector_bytes += times * sum(one["sector_bytes"] for one in launches)
        kernel.moved_bytes += times * sum(one["moved_bytes"] for one in launches)
        kernel.blocks.append(max(one["blocks"] for one in launches))
    ordered = dict(sorted(kernels.items(), key=lambda item: -item[1].least_bytes))
    return Trace(reply["plan"]["launches"], reply["plan"]["kernel_bytes"], ordered)
