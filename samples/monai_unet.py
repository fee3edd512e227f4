"""Trains MONAI's 3-D U-Net to find a ball and a box in noise, with Dice and cross-entropy.

Without the line that wraps the model, it is a plain PyTorch script.
"""

import argparse

import torch
from torch import Tensor

import overspill

if not hasattr(torch.jit, "interface"):  # MONAI 1.6 needs it, and PyTorch 2.16 has dropped it.
    torch.jit.interface = lambda kind: kind
from monai.losses import DiceCELoss
from monai.networks.nets import UNet


def scans(count: int, side: int = 32) -> tuple[Tensor, Tensor]:
    """Volumes, and a label for each voxel: 1 in the bright ball, and 2 in the dark box."""
    voxels = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, side)] * 3, indexing="ij"))
    ball, box = voxels - 0.2 - 0.6 * torch.rand(2, count, 3, 1, 1, 1)
    sizes = 0.15 + 0.1 * torch.rand(2, count, 1, 1, 1, 1)
    in_ball = ball.norm(dim=1, keepdim=True) < sizes[0]
    labels = torch.where(in_ball, 1, 2 * (box.abs().amax(1, True) < sizes[1]))
    return torch.tensor([0.0, 1.5, -1.5])[labels] + torch.randn(labels.shape), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    steps = parser.parse_args().steps
    torch.manual_seed(0)

    model = UNet(3, 1, 3, channels=(16, 32, 64), strides=(2, 2), num_res_units=2)
    model = overspill.wrap(model, device_memory="12MiB")
    criterion = DiceCELoss(to_onehot_y=True, softmax=True)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(steps):
        volumes, labels = scans(4)
        loss = criterion(model(volumes), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 25 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    volumes, labels = scans(16)
    with torch.inference_mode():
        found = model.eval()(volumes).argmax(1, keepdim=True)
    masks = [(found == label, labels == label) for label in (1, 2)]
    dice = sum(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks) / len(masks)
    print(f"held-out Dice: {dice:.3f}")


if __name__ == "__main__":
    main()
