"""Times Overspill under a budget beside PyTorch without one, and writes a table and a plot."""

import argparse
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from versus import table
from versus.results import Comparison, Failure, Mode, Settings, modes
from versus.sizes import parse_bytes
from versus.time_overspill import time_overspill
from versus.time_pytorch import describe_pytorch, time_pytorch
from versus.workloads import Workload, parse_count, parse_workload, suite


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("versus", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--bench", type=Path, default="build/bin/overspill-bench", help="default: %(default)s")
    add("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")
    add("--out", type=Path, default="build/bench", help="a folder (default: %(default)s)")
    add("--steps", default="3", help="timed steps for each run (default: %(default)s)")
    add("--link-bandwidth", default="1GB", help="per second, on the CPU (default: %(default)s)")
    add(
        "--precision",
        choices=("fp32", "tf32", "fp16", "bf16"),
        help="PyTorch runs the last two under autocast (default: fp16 on a card, fp32 on the CPU)",
    )
    add(
        "--modes",
        nargs="+",
        choices=[mode.value for mode in Mode],
        help="only these ways to run PyTorch",
    )
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--only", nargs="+", metavar="MODEL", help="only these models of the device's suite")
    choice(
        "--workload",
        nargs="+",
        action="append",
        metavar="WORD",
        help="MODEL BATCH SHAPE CLASSES [BUDGET ...] in place of the suite, such as "
        "dgcnn-seg 4 4096x9 13 128MiB unlimited; may be repeated",
    )
    return parser


def read_settings(options: argparse.Namespace) -> Settings:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", options.device):
        raise ValueError(f"expected cpu, cuda or cuda:N, not '{options.device}'")
    steps = parse_count(options.steps)
    if options.device != "cpu":
        return Settings(options.device, steps, None, options.precision or "fp16")
    if options.precision == "tf32":
        raise ValueError("only a card has tf32")
    return Settings(
        options.device, steps, parse_bytes(options.link_bandwidth), options.precision or "fp32"
    )


def choose_modes(options: argparse.Namespace) -> list[Mode]:
    chosen = [Mode(name) for name in options.modes or []]
    for mode in chosen:
        if mode not in modes(options.device):
            raise ValueError(
                f"{mode.value} needs {'a card' if options.device == 'cpu' else 'the CPU'}"
            )
    return [mode for mode in modes(options.device) if mode in chosen or not chosen]


def choose_workloads(options: argparse.Namespace) -> Sequence[Workload]:
    if options.workload:
        return [parse_workload(words) for words in options.workload]
    workloads = suite(options.device)
    names = sorted({work.model for work in workloads})
    for name in options.only or []:
        if name not in names:
            raise ValueError(f"the {options.device} suite has {', '.join(names)}, but no '{name}'")
    return [work for work in workloads if work.model in (options.only or names)]


def compare(bench: Path, work: Workload, settings: Settings, chosen: list[Mode]) -> Comparison:
    return Comparison(
        work,
        {budget: time_overspill(bench, work, budget, settings) for budget in work.budgets},
        {mode: time_pytorch(work, mode, settings) for mode in chosen},
    )


def plot_if_possible(comparisons: Sequence[Comparison], hardware: str, path: Path) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        path.unlink(missing_ok=True)  # An earlier run's plot would not match the table.
        print("The plot was skipped, because matplotlib is not installed.", file=sys.stderr)
        return
    from versus.plot import write_plot

    write_plot(comparisons, hardware, path)
    print(f"Wrote {path}", file=sys.stderr)


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    bench = options.bench.resolve()
    try:
        settings, workloads = read_settings(options), choose_workloads(options)
        chosen = choose_modes(options)
        if not bench.is_file() or not os.access(bench, os.X_OK):
            raise ValueError(f"{options.bench} is not a program; build it, or give --bench")
        if importlib.util.find_spec("torch") is None:
            raise ValueError(f"{sys.executable} has no PyTorch")
        options.out.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    pytorch = describe_pytorch(settings.device)
    if isinstance(pytorch, Failure):
        return 1

    hardware, comparisons = table.hardware(pytorch), []
    with (options.out / "versus.md").open("w") as report:

        def emit(*lines: str) -> None:
            """Rows appear as they are measured, so a run that is cut short keeps them."""
            for file in (sys.stdout, report):
                print(*lines, sep="\n", file=file, flush=True)

        emit(hardware, "", *table.header(chosen))
        for work in workloads:
            comparisons.append(compare(bench, work, settings, chosen))
            emit(*table.rows(comparisons[-1]))
        emit("", *table.notes(settings), "")
    print(f"Wrote {report.name}", file=sys.stderr)
    plot_if_possible(comparisons, hardware, options.out / "versus.svg")
    return int(any(comparison.has_error for comparison in comparisons))
