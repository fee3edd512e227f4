"""Trains a U-Net to outline discs, with a Dice loss over the whole batch and RMSprop.

Without the line that wraps the model, it is a plain PyTorch script.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

import overspill


def stage(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([stage(1, 16), stage(16, 32), stage(32, 64)])
        self.up = nn.ModuleList([stage(64 + 32, 32), stage(32 + 16, 16)])
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            x = down(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = up(torch.cat([skip, functional.interpolate(x, scale_factor=2.0)], 1))
        return self.head(x)


def discs(count: int, side: int = 64) -> tuple[Tensor, Tensor]:
    """Noisy images of one faint disc each, and their masks."""
    line = torch.linspace(0, 1, side)
    x, y, size = torch.rand(3, count, 1, 1, 1)
    masks = (torch.hypot(line - x, line[:, None] - y) < 0.1 + 0.2 * size).float()
    return masks + torch.randn_like(masks), masks


def dice(shares: Tensor, masks: Tensor) -> Tensor:
    return (2 * (shares * masks).sum() + 1) / (shares.sum() + masks.sum() + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    steps = parser.parse_args().steps
    torch.manual_seed(0)

    model = UNet()
    model = overspill.wrap(model, device_memory="24MiB")
    optimizer = torch.optim.RMSprop(model.parameters(), 3e-3)
    for step in range(steps):
        images, masks = discs(16)
        loss = 1 - dice(model(images).sigmoid(), masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    images, masks = discs(64)
    with torch.inference_mode():
        print(f"held-out Dice: {dice((model.eval()(images) > 0).float(), masks):.3f}")


if __name__ == "__main__":
    main()
