"""Volumes, video and PointNet++ under `wrap` in a quarter of the memory, beside PyTorch."""

import argparse
import copy
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import overspill
from architectures.catalogue import load
from versus.sizes import MIB
from versus.time_pytorch import KEEP_PAGES
from wrapping import own_loop

STEPS = 3


def pointnet(*, plain: bool) -> nn.Module:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "samples"))
    return importlib.import_module("pointnet2_models").Classifier(40, plain=plain)


def monai(name: str, *args: object, **options: object) -> Callable[[], nn.Module]:
    return lambda: getattr(load("monai.networks.nets"), name)(*args, **options)


VOLUMES = (4, 1, 64, 64, 64)
WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "UNet": (monai("UNet", 3, 1, 3, (16, 32, 64, 128, 256), (2,) * 4, num_res_units=2), VOLUMES),
    "BasicUNet": (monai("BasicUNet", 3, 1, 3, (16, 16, 32, 64, 128, 16)), VOLUMES),
    "r3d_18": (lambda: load("torchvision.models.video").r3d_18(), (8, 3, 8, 112, 112)),
    "PointNet++": (lambda: pointnet(plain=True), (16, 1024, 3)),
    "PointNet++/ops": (lambda: pointnet(plain=False), (16, 1024, 3)),
}


def batch_of(shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    x = torch.randn(shape)
    if shape[-1] == 3:  # Points on a surface, as a scan's are.
        x = nn.functional.normalize(x, dim=2) * torch.tensor([1, 0.6, 0.3])
    return x, torch.randint(3, (shape[0], *shape[2:]) if shape == VOLUMES else shape[:1])


def race(name: str, device: str) -> str:
    """The two take turns. PyTorch always runs the PointNet++ that people have, without our ops."""
    torch.manual_seed(0)
    build, shape = WORKLOADS[name]
    model, (x, y) = build(), batch_of(shape)
    began = time.perf_counter()
    in_core = overspill.wrap(copy.deepcopy(model), x, device=device).plan["in_core_bytes"]
    start = time.perf_counter() - began
    wrapped = overspill.wrap(model, x, device=device, device_memory=in_core // 4)
    eager = WORKLOADS[name.partition("/")[0]][0]().to(device)
    seconds: dict[Callable[[], object], list[float]]
    seconds = {own_loop(one, x.to(device), y.to(device)): [] for one in (wrapped, eager)}
    for _ in range(1 + STEPS):
        for step, times in seconds.items():
            began = time.perf_counter()
            step()
            torch.get_device_module(device).synchronize()
            times.append(time.perf_counter() - began)
    ours, theirs = (statistics.median(times[1:]) for times in seconds.values())
    return (
        f"| {name}, {' x '.join(map(str, shape))} | {in_core / 4 / MIB:.0f} MiB | {start:.1f} s | "
        f"{ours:.2f} s | {theirs:.2f} s | {theirs / ours:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if (
        not KEEP_PAGES.items() <= os.environ.items()
    ):  # It spares PyTorch a page fault for each page.
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_PAGES)
    print("| Workload | Budget | Start | Step | PyTorch | Speed-up |\n|---|---|---|---|---|---|")
    for name in options.only:
        print(race(name, options.device), flush=True)


if __name__ == "__main__":
    main()
