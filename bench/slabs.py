"""One sample that is larger than the budget: measured on the CPU, and simulated for a card."""

import argparse
import json
import multiprocessing
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import overspill
from architectures.catalogue import load
from versus.sizes import GIB, MIB
from volumes_and_points import WORKLOADS, monai
from wrapping import own_loop

STEPS = 3
MEASURED: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "UNet": (WORKLOADS["UNet"][0], (1, 1, 160, 160, 160)),
    "BasicUNet": (WORKLOADS["BasicUNet"][0], (1, 1, 160, 160, 160)),
    "resnet18": (lambda: load("torchvision.models").resnet18(), (1, 3, 3072, 3072)),
}


def resident(key: str) -> int:
    """Bytes: now for "VmRSS", and at most so far for "VmHWM"."""
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def timed(name: str, device: str, budget: int | None) -> tuple[float, int, dict[str, Any]]:
    """The step's seconds, the most that they add to the process's resident bytes, and the plan."""
    build, shape = MEASURED[name]
    x = torch.randn(shape)
    y = torch.randint(3, (1, *shape[2:]) if len(shape) == 5 else (1,))
    model, before = build(), resident("VmRSS")
    model = overspill.wrap(model, x, device=device, device_memory=budget)
    step, seconds = own_loop(model, x, y), []
    for _ in range(1 + STEPS):
        began = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:]), resident("VmHWM") - before, model.plan


def measure(name: str, device: str) -> str:
    def in_new_process(budget: int | None) -> tuple[float, int, dict[str, Any]]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(timed, (name, device, budget))

    in_core, _, whole = in_new_process(None)
    budget = whole["in_core_bytes"] // 10
    seconds, added, plan = in_new_process(budget)
    beyond = added - plan["host_bytes"] - (budget if device == "cpu" else 0)
    return (
        f"| {name}, {' x '.join(map(str, MEASURED[name][1]))} | {budget / MIB:.0f} MiB | "
        f"{plan['slabs']} | {plan['host_bytes'] / MIB:.0f} MiB | {beyond / MIB:.0f} MiB | "
        f"{in_core:.2f} s | {seconds:.2f} s | {seconds / in_core:.2f} |"
    )


def simulate(command: str, title: str, budget: int, *model: str) -> str:
    flags = [
        "--batch-size",
        "1",
        "--machine",
        "rtx2080",
        "--host-memory",
        "48GiB",
        "--no-measure",
        "--json",
    ]
    began = time.perf_counter()
    text = subprocess.check_output([command, "plan", *model, *flags, f"--device-memory={budget}"])
    seconds, plan = time.perf_counter() - began, json.loads(text)
    return (
        f"| {title} | {budget / GIB:g} GiB | {plan['in_core_bytes'] / GIB:.1f} GiB | "
        f"{plan['slabs']} | {plan['host_bytes'] / GIB:.1f} GiB | "
        f"{plan['predicted_seconds']:.1f} s | "
        f"{plan['predicted_seconds'] / plan['in_core_seconds']:.2f} | {plan['tasks']:,} | "
        f"{seconds:.1f} s |"
    )


def simulate_all(command: str) -> None:
    print("| Workload | Budget | In core | Slabs | Host | Step | Ratio | Tasks | Planning |")
    print("|---" * 9 + "|")
    # The last has ten times the pixels of the one before.
    for side, budget in ((8192, 3 * GIB), (2592, 768 * MIB), (8192, 768 * MIB)):
        model = ("--model", "resnet50", "--input-shape", f"{side}x{side}x3")
        print(simulate(command, f"resnet50, {side} x {side}", budget, *model), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "dynunet.safetensors")
        network = monai("DynUNet", 3, 1, 3, [3] * 6, [1] + [2] * 5, [2] * 5)()
        overspill.export(network, torch.zeros(1, 1, 256, 256, 256), file)
        print(simulate(command, "DynUNet, 256^3", 3 * GIB, "--model", str(file)), flush=True)
    model = ("--model", "dgcnn-seg", "--input-shape", "500000x9")
    print(simulate(command, "dgcnn-seg, 500,000 points", GIB, *model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*MEASURED, "simulated"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--overspill", default="build/bin/overspill")
    options = parser.parse_args()
    chosen = options.only or [*MEASURED, "simulated"]
    print("| Workload | Budget | Slabs | Host | Beyond | In core | Step | Ratio |")
    print("|---" * 8 + "|")
    for name in filter(MEASURED.__contains__, chosen):
        print(measure(name, options.device), flush=True)
    if "simulated" in chosen:
        print()
        simulate_all(options.overspill)


if __name__ == "__main__":
    main()
