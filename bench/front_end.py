"""Models that come through the Python front end, beside the built-in ones and beside PyTorch."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from torch.utils.data import DataLoader, TensorDataset

import overspill
from versus import models
from versus.results import Failure, Settings
from versus.sizes import MIB
from versus.time_overspill import time_overspill
from versus.workloads import SMALL

ROOT = Path(__file__).resolve().parents[1]
STEPS, ROUNDS = 3, 3


def timed(function: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def imported(device: str) -> None:
    """The two take turns, and the fastest round of each counts."""
    print("| Workload | Budget | Built in | Imported | Ratio |\n|---|---|---|---|---|")
    for work in SMALL[:3]:
        x, budget = torch.randn(work.batch, *work.shape), work.budgets[0]
        y = torch.randint(work.classes, x.shape[: 2 if work.model == "dgcnn-seg" else 1])
        if work.model == "resnet50":
            model, x = (
                torchvision.models.resnet50(num_classes=work.classes),
                x.movedim(3, 1).contiguous(),
            )
        else:
            model = models.build(work.model, work.shape[-1], work.classes)
        optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9)
        trainer = overspill.Trainer(
            model, x, optimizer=optimizer, device=device, device_memory=budget
        )
        trainer.step(x, y)
        ours, built_in = [], []
        for _ in range(ROUNDS):
            ours.append(statistics.median(timed(trainer.step, x, y)[1] for _ in range(STEPS)))
            outcome = time_overspill(
                ROOT / "build/bin/overspill-bench", work, budget, Settings(device, STEPS, None)
            )
            if isinstance(outcome, Failure):
                raise SystemExit(f"the built-in {work.model} failed")
            built_in.append(outcome.seconds)
        print(
            f"| {work.title} | {(budget or 0) // MIB} MiB | {min(built_in):.2f} s | "
            f"{min(ours):.2f} s | {min(ours) / min(built_in):.2f} |",
            flush=True,
        )


def unet(device: str) -> None:
    """It learns which colour of a smooth image is the brightest at each pixel."""
    sys.path.append(str(ROOT / "tests/python"))
    model = __import__("zoo").UNet()
    images = torch.nn.functional.interpolate(torch.randn(64, 3, 8, 8), 256, mode="bilinear")
    loader = DataLoader(TensorDataset(images, images.argmax(1)), 16, shuffle=True, num_workers=1)
    optimizer = torch.optim.Adam(model.parameters())
    in_core = overspill.Trainer(
        model, images[:16], optimizer=optimizer, device="cpu", measure=False
    ).plan["in_core_bytes"]
    trainer = overspill.Trainer(
        model, images[:16], optimizer=optimizer, device=device, device_memory=in_core // 10
    )
    losses, seconds = zip(*[timed(trainer.step, x, y) for x, y in loader], strict=True)
    plan = trainer.plan
    print(
        f"U-Net, 16 x 3 x 256 x 256: {plan['device_bytes'] / MIB:.0f} of {in_core / MIB:.0f} MiB, "
        f"and {plan['host_bytes'] / MIB:.0f} MiB on the host"
    )
    print(
        f"  {statistics.median(seconds):.1f} s a step; losses", *(f"{loss:.3f}" for loss in losses)
    )


def bert(device: str, budget: str | None = "256MiB") -> None:
    """Ten steps with dropout off. PyTorch has no budget, and its fused AdamW."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "google-bert/bert-base-uncased", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    ).train()
    batches = []
    for _ in range(10):
        mask = (torch.arange(30) < torch.randint(10, 31, (16, 1))).long()
        batches.append(
            ((torch.randint(1000, 30000, (16, 30)) * mask, mask), torch.randint(2, (16,)))
        )
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)
    trainer = overspill.Trainer(
        model, batches[0][0], optimizer=optimizer, device=device, device_memory=budget
    )
    ours, our_seconds = zip(*[timed(trainer.step, *batch) for batch in batches], strict=True)
    plan = trainer.plan
    del trainer
    model.to(device)

    def eager_step(inputs: tuple[torch.Tensor, ...], labels: torch.Tensor) -> float:
        loss = model(*[x.to(device) for x in inputs], labels=labels.to(device)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    theirs, their_seconds = zip(*[timed(eager_step, *batch) for batch in batches], strict=True)
    step, eager = statistics.median(our_seconds), statistics.median(their_seconds)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    print(
        f"BERT-base, 16 x 30: {plan['device_bytes'] / MIB:.0f} of "
        f"{plan['in_core_bytes'] / MIB:.0f} MiB, and {plan['host_bytes'] / MIB:.0f} MiB on the "
        f"host; the weights are {weights / MIB:.0f} MiB"
    )
    print(
        f"  {step:.2f} s a step: {step / eager:.2f} times PyTorch's {eager:.2f} s, and "
        f"{step / plan['lower_bound_seconds']:.2f} times the bound of "
        f"{plan['lower_bound_seconds']:.2f} s"
    )
    print(
        f"  ten losses, within {max(abs(a - b) for a, b in zip(ours, theirs, strict=True)):.1e} "
        "of PyTorch's:",
        *(f"{loss:.4f}" for loss in ours),
    )


def bert_in_core(device: str) -> None:
    bert(device, None)


def main() -> None:
    jobs = {job.__name__: job for job in (imported, unet, bert, bert_in_core)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=jobs)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for name in [options.only] if options.only else jobs:
        torch.manual_seed(0)
        jobs[name](options.device)


if __name__ == "__main__":
    main()
