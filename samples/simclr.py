"""Trains a ResNet-18 by SimCLR, whose loss compares every sample with every other.

Without the line that wraps the model, it is a plain PyTorch script.
"""

import argparse

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

import overspill


def patterns(count: int) -> Tensor:
    return functional.interpolate(torch.randn(count, 3, 3, 3), 40, mode="bicubic")


def view(images: Tensor) -> Tensor:
    """A random crop of each image, with noise and another contrast."""
    corners = torch.randint(9, (len(images), 2)).tolist()
    pairs = zip(images, corners, strict=True)
    crops = torch.stack([image[:, y : y + 32, x : x + 32] for image, (y, x) in pairs])
    return crops * (0.5 + torch.rand(len(images), 1, 1, 1)) + 0.5 * torch.randn_like(crops)


def contrastive_loss(first: Tensor, second: Tensor) -> Tensor:
    """Each view has to pick the other view of its image from the whole batch."""
    codes = functional.normalize(torch.cat([first, second]))
    scores = (codes @ codes.T / 0.2).fill_diagonal_(-torch.inf)
    return functional.cross_entropy(scores, torch.arange(len(codes)).roll(len(first)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    torch.manual_seed(0)

    model = torchvision.models.resnet18()
    model.fc = nn.Sequential(nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 64))
    model = overspill.wrap(model, device_memory="48MiB")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for step in range(steps):
        images = patterns(64)
        loss = contrastive_loss(model(view(images)), model(view(images)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 5 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    images = patterns(100)
    with torch.inference_mode():
        first, second = (functional.normalize(model.eval()(view(images))) for _ in range(2))
    found = (first @ second.T).argmax(1) == torch.arange(100)
    print(f"held-out views that find their partner: {found.float().mean():.3f}")


if __name__ == "__main__":
    main()
