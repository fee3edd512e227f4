"""The comparison as Markdown."""

import os
import platform
from pathlib import Path
from typing import Any

from versus.results import Comparison, Failure, Mode, Outcome, Settings
from versus.sizes import format_bytes


def processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def hardware(pytorch: dict[str, Any]) -> str:
    host = f"{processor()}, {len(os.sched_getaffinity(0))} hardware threads"
    place = f"a GPU: {pytorch['card']} (host: {host})" if pytorch["card"] else f"a CPU: {host}"
    return f"Measured on {place}. PyTorch {pytorch['version']} on {pytorch['threads']} threads."


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def header(modes: list[Mode]) -> list[str]:
    names = ["Workload", "Budget", "Step", "Device", "Host"]
    for mode in modes:
        names += [f"PyTorch {mode.value}", "Memory"]
    return [line(names), "|---" * len(names) + "|"]


def overspill_cells(ours: Outcome) -> list[str]:
    if isinstance(ours, Failure):
        return [ours.value, "", ""]
    return [f"{ours.seconds:.3f} s", format_bytes(ours.device_bytes), format_bytes(ours.host_bytes)]


def pytorch_cells(theirs: Outcome, ours: Outcome) -> list[str]:
    if isinstance(theirs, Failure):
        return [theirs.value, ""]
    ratio = "" if isinstance(ours, Failure) else f" ({theirs.seconds / ours.seconds:.2f} x)"
    return [f"{theirs.seconds:.3f} s{ratio}", format_bytes(theirs.device_bytes)]


def rows(comparison: Comparison) -> list[str]:
    lines = []
    for budget, ours in comparison.overspill.items():
        cells = [comparison.work.title, format_bytes(budget) if budget else "unlimited"]
        cells += overspill_cells(ours)
        for theirs in comparison.pytorch.values():
            cells += pytorch_cells(theirs, ours)
        lines.append(line(cells))
    return lines


def notes(settings: Settings) -> list[str]:
    lines = [
        f"- A step is the median of {settings.steps} after a warm-up, on random data.",
        f"- Products and convolutions are in {settings.precision} on both sides."
        + " PyTorch runs under autocast." * settings.precision.endswith("16")
        + " Both scale the loss." * (settings.precision == "fp16"),
        "- In brackets is Overspill's speed-up: PyTorch's time over Overspill's.",
        "- Device and Host are the two pools of Overspill's plan.",
        "- PyTorch has no budget, a malloc that keeps pages, and channels-last inputs. Its weights"
        " are channels-last or contiguous, whichever is faster.",
        "- Autocast is eager PyTorch in bf16, against Overspill in the precision above.",
        "- Compiled is `torch.compile` of the model and the loss. Compiling is not timed.",
    ]
    if settings.link_bandwidth:
        lines.append(
            f"- Both pools are in RAM; copies are paced to {settings.link_bandwidth / 1e9:g} GB/s."
        )
    if settings.device == "cpu":
        lines.append(
            "- PyTorch's memory is what weights, batch and two steps add to peak resident memory,"
            " in a separate, untimed process whose malloc returns freed pages at once."
        )
    else:
        lines.append(
            "- PyTorch's memory is `max_memory_allocated` over the timed steps. That leaves out"
            " its allocator's cache, and the host memory that `save_on_cpu` fills."
        )
        lines.append(
            "- PyTorch times cuDNN's algorithms and may take one that is not deterministic."
            " Overspill's are deterministic. A card before Ampere runs tf32 as fp32."
        )
    return lines
