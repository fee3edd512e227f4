"""`wrap` beside `Trainer`: the time of a step and of a start, and the memory on the host."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn

import overspill
from versus import models
from versus.sizes import MIB

STEPS = 12
BUDGETS = {"resnet50": "700MiB", "dgcnn-seg": "128MiB"}


def workload(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    if name == "resnet50":
        return (
            torchvision.models.resnet50(),
            torch.randn(32, 3, 224, 224),
            torch.randint(1000, (32,)),
        )
    return models.build(name, 9, 13), torch.randn(4, 4096, 9), torch.randint(13, (4, 4096))


def sgd(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), 0.001, 0.9)


def own_loop(model: nn.Module, x: Tensor, y: Tensor) -> Callable[[], object]:
    optimizer = sgd(model)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return step


def start(kind: str, name: str, device: str) -> tuple[Callable[[], object], float]:
    """A function that makes a step, and the seconds until its plan was ready."""
    model, x, y = workload(name)
    began = time.perf_counter()
    if kind == "wrap":
        step = own_loop(overspill.wrap(model, x, device=device, device_memory=BUDGETS[name]), x, y)
        return step, time.perf_counter() - began
    trainer = overspill.Trainer(
        model, x, optimizer=sgd(model), device=device, device_memory=BUDGETS[name]
    )
    return lambda: trainer.step(x, y), time.perf_counter() - began


def steps(device: str) -> None:
    """The two take turns, and the median step of each counts."""
    print("| Workload | Budget | `Trainer` | `wrap` | Ratio |\n|---|---|---|---|---|")
    for name, budget in BUDGETS.items():
        seconds: dict[Callable[[], object], list[float]]
        seconds = {start(kind, name, device)[0]: [] for kind in ("Trainer", "wrap")}
        for _ in range(1 + STEPS):
            for step, times in seconds.items():
                began = time.perf_counter()
                step()
                times.append(time.perf_counter() - began)
        theirs, ours = (statistics.median(times[1:]) for times in seconds.values())
        print(
            f"| {name} | {budget} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.2f} |",
            flush=True,
        )


def starts(device: str) -> None:
    """Each in a new process, first with an empty cache and then with what that has left."""
    print("| Workload | Through | First start | Second start |\n|---|---|---|---|")
    for name in BUDGETS:
        for kind in ("wrap", "Trainer"):
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, "--device", device, "--start", kind, name]
                environment = os.environ | {"XDG_CACHE_HOME": cache}
                first, second = (
                    float(subprocess.check_output(command, env=environment)) for _ in range(2)
                )
            print(f"| {name} | `{kind}` | {first:.1f} s | {second:.1f} s |", flush=True)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def memory(device: str) -> None:
    small = overspill.wrap(
        torchvision.models.resnet18(num_classes=10), device=device, device_memory="40MiB"
    )
    step = own_loop(small, torch.randn(8, 3, 32, 32), torch.randint(10, (8,)))
    resident = []
    for _ in range(500):
        step()
        resident.append(resident_bytes())
    early, late = (max(part) / MIB for part in (resident[50:100], resident[450:]))
    print(f"Resident at most: {early:.0f} MiB in steps 51 to 100, and {late:.0f} MiB in 451 to 500")

    before = resident_bytes()
    wide = nn.Sequential(*[nn.Linear(2048, 2048) for _ in range(32)])
    wide = overspill.wrap(wide, device=device, device_memory="64MiB")
    for _ in range(2):
        wide.zero_grad()
        wide(torch.randn(8, 2048)).sum().backward()
    weights = sum(one.nbytes for one in wide.parameters())
    copies = (
        resident_bytes() - before - weights - wide.plan["device_bytes"] * (device == "cpu")
    ) / weights
    print(
        f"Besides gradients, the host holds {weights / MIB:.0f} MiB of weights {copies:.2f} times"
    )


def main() -> None:
    jobs = {job.__name__: job for job in (memory, steps, starts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=jobs)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--start", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start:
        kind, name = options.start
        print(start(kind, name, options.device)[1])
        return
    for name in [options.only] if options.only else jobs:
        jobs[name](options.device)


if __name__ == "__main__":
    main()
