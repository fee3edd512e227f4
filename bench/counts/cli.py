"""Counts what in-core steps ask of a CUDA card, beside PyTorch eager. No GPU is used."""

import argparse
import itertools
from collections.abc import Iterator

from counts.eager import PRECISIONS, Counter, count_eager
from counts.machine_code import Code, read_kernels
from counts.ours import MODULE, TRACER, Trace, trace_step
from counts.workloads import WORKLOADS
from versus.sizes import format_bytes
from versus.table import line


def header(*names: str) -> str:
    return f"{line(list(names))}\n{'|---' * len(names)}|"


def kernel_table(trace: Trace, code: dict[str, Code]) -> Iterator[str]:
    yield header(
        *("Kernel", "Launches", "Least bytes", "Of the step", "Moved over least", "Sector use"),
        *("Registers", "Spilled bytes", "fp64", "Blocks"),
    )
    for name, kernel in trace.kernels.items():
        cells = [f"`{name}`", str(kernel.launches), format_bytes(kernel.least_bytes)]
        cells.append(f"{kernel.least_bytes / trace.bytes:.1%}")
        if not kernel.functions:
            yield line(cells + [""] * 6)
            continue
        own = [code[function] for function in kernel.functions]
        cells += [
            f"{kernel.moved_bytes / kernel.least_bytes:.2f}",
            f"{kernel.sector_use:.0%}",
            str(max(one.registers for one in own)),
            str(max(one.spilled_bytes for one in own)),
            str(sum(one.fp64 for one in own)),
            " to ".join(f"{count:,}" for count in sorted({min(kernel.blocks), max(kernel.blocks)})),
        ]
        yield line(cells)


def step_row(title: str, ours: Trace, theirs: Counter) -> str:
    cells = [title, f"{ours.launches:,}", format_bytes(ours.bytes)]
    for counts in (theirs.by_pass, theirs.by_operator):
        cells += [
            f"{counts.launches:,}",
            f"{format_bytes(counts.bytes)} ({ours.bytes / counts.bytes:.2f})",
        ]
    return line(cells)


def main() -> int:
    parser = argparse.ArgumentParser("counts", description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    options = parser.parse_args()
    if not (MODULE.exists() and TRACER.exists()):
        parser.error("this needs a build with the CUDA back end; see docs/building.md")
    architecture, code = read_kernels(MODULE)
    print(f"Counted on the stand-in and from machine code for {architecture}. No GPU was used.")
    rows = []
    for name, precision in itertools.product(options.only, options.precision):
        step = WORKLOADS[name]()
        title, ours = f"{name}, {step.size}, {precision}", trace_step(step, precision)
        print(f"\n## {title}\n", *kernel_table(ours, code), sep="\n", flush=True)
        for form, theirs in count_eager(step, precision).items():
            rows.append(step_row(f"{title}, {form}" if form else title, ours, theirs))
    print("\n## Steps\n\nIn brackets are our bytes over PyTorch's.\n")
    names = ("PyTorch's launches", "Bytes", "At one launch an operator", "Bytes")
    print(header("Workload", "Launches", "Bytes", *names), *rows, sep="\n")
    return 0
