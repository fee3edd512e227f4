"""Trains PointNet++ on the shapes that `overspill prepare shapes` has written.

Without the line that wraps the model, it is a plain PyTorch script.
"""

import argparse
from pathlib import Path

import h5py
import torch
from pointnet2_models import Classifier
from torch import Tensor
from torch.nn import functional

import overspill

BATCH = 16


def read(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    clouds, labels = [], []
    for path in sorted(folder.glob(f"*{split}*.h5")):
        with h5py.File(path) as shard:
            clouds.append(torch.from_numpy(shard["data"][:, :, :3]))
            labels.append(torch.from_numpy(shard["label"][:]).long().flatten())
    if not clouds:
        raise SystemExit(f"{folder} has no {split} shards; make them with overspill prepare shapes")
    return torch.cat(clouds), torch.cat(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--plain", action="store_true", help="do without overspill.ops")
    options = parser.parse_args()
    torch.manual_seed(0)
    clouds, labels = read(options.data, "train")
    points = clouds.shape[1]

    model = Classifier(int(labels.max()) + 1, (points // 2, points // 8), plain=options.plain)
    model = overspill.wrap(model, device_memory="96MiB")
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    steps = len(clouds) // BATCH
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * steps)
    for epoch in range(options.epochs):
        total = 0.0
        for batch in torch.randperm(len(clouds))[: steps * BATCH].split(BATCH):
            loss = functional.cross_entropy(model(clouds[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / steps:.3f}", flush=True)

    clouds, labels = read(options.data, "test")
    with torch.inference_mode():
        guesses = torch.cat([model.eval()(batch).argmax(1) for batch in clouds.split(BATCH)])
    print(f"test accuracy: {(guesses == labels).float().mean():.3f}")


if __name__ == "__main__":
    main()
