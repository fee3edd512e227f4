"""Trains DGCNN to tell three solids apart, with a smoothed loss of its own.

Without the line that wraps the model, it is a plain PyTorch script.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

import overspill

NORMS = (1, 2, torch.inf)  # Their unit spheres are an octahedron, a ball and a cube.


def edges(x: Tensor, k: int = 16) -> Tensor:
    """From [batch, channels, points] to [batch, 2 * channels, points, k]."""
    points = x.transpose(1, 2)
    squares = points.square().sum(2, keepdim=True)
    nearest = (2 * points @ x - squares - squares.transpose(1, 2)).topk(k)[1]
    others = points[torch.arange(len(x), device=x.device)[:, None, None], nearest]
    centres = points[:, :, None].expand_as(others)
    return torch.cat([others - centres, centres], 3).permute(0, 3, 1, 2)


class Dgcnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * i, o, 1, bias=False), nn.BatchNorm2d(o), nn.LeakyReLU(0.2))
            for i, o in ((3, 64), (64, 64), (64, 128))
        )
        self.head = nn.Sequential(
            nn.Linear(256, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 3)
        )

    def forward(self, x: Tensor) -> Tensor:
        features = []
        for stage in self.stages:
            x = stage(edges(x)).max(3)[0]
            features.append(x)
        return self.head(torch.cat(features, 1).max(2)[0])


def solids(count: int, points: int = 512) -> tuple[Tensor, Tensor]:
    labels, rays = torch.randint(len(NORMS), (count,)), torch.randn(count, 3, points)
    clouds = torch.stack(
        [x / x.norm(NORMS[label], 0) for x, label in zip(rays, labels, strict=True)]
    )
    return clouds * (0.5 + torch.rand(count, 3, 1)), labels


def smoothed_loss(logits: Tensor, labels: Tensor, spread: float = 0.2) -> Tensor:
    shares = torch.full_like(logits, spread / (logits.size(1) - 1))
    shares.scatter_(1, labels[:, None], 1 - spread)
    return -(shares * functional.log_softmax(logits, 1)).sum(1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    steps = parser.parse_args().steps
    torch.manual_seed(0)

    model = Dgcnn()
    model = overspill.wrap(model, device_memory="24MiB")
    optimizer = torch.optim.SGD(model.parameters(), 0.02, 0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        clouds, labels = solids(24)
        loss = smoothed_loss(model(clouds), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    clouds, labels = solids(96)
    with torch.inference_mode():
        right = model.eval()(clouds).argmax(1) == labels
    print(f"held-out accuracy: {right.float().mean():.3f}")


if __name__ == "__main__":
    main()
