"""PointNet++ (Qi et al., 2017), for classification and segmentation, with one scale or several.

With `plain=True` it samples in a Python loop and finds balls by sorting, as most PyTorch ports do.
Otherwise it calls `overspill.ops`. Clouds and features are [batch, points, channels].
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from overspill import ops

Scale = tuple[float, int, Sequence[int]]  # A ball's radius and points, and its layers' widths.


def pick(rows: Tensor, indices: Tensor) -> Tensor:
    clouds = torch.arange(len(rows), device=rows.device).view(-1, *[1] * (indices.dim() - 1))
    return rows[clouds.repeat(1, *indices.shape[1:]), indices, :]


def squared_distances(queries: Tensor, xyz: Tensor) -> Tensor:
    distances = -2 * queries @ xyz.transpose(1, 2)
    distances += (queries**2).sum(2).unsqueeze(2)
    distances += (xyz**2).sum(2).unsqueeze(1)
    return distances


def sample_in_a_loop(xyz: Tensor, count: int) -> Tensor:
    batch, points, _ = xyz.shape
    picks = torch.zeros(batch, count, dtype=torch.long).to(xyz.device)
    nearest = torch.ones(batch, points).to(xyz.device) * 1e10
    latest = torch.randint(0, points, (batch,)).to(xyz.device)
    clouds = torch.arange(batch).to(xyz.device)
    for place in range(count):
        picks[:, place] = latest
        distances = torch.sum((xyz - xyz[clouds, latest, :].view(batch, 1, 3)) ** 2, -1)
        closer = distances < nearest
        nearest[closer] = distances[closer]
        latest = torch.max(nearest, -1)[1]
    return picks


def balls_by_sorting(xyz: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    batch, points, _ = xyz.shape
    members = torch.arange(points).to(xyz.device).view(1, 1, -1).repeat(batch, centres.shape[1], 1)
    members[squared_distances(centres, xyz) > radius**2] = points
    members = members.sort(dim=-1)[0][:, :, :count]
    firsts = members[:, :, :1].repeat(1, 1, count)
    missing = members == points
    members[missing] = firsts[missing]
    return members


def shared_layers(*widths: int, axes: int = 1) -> nn.Module:
    """On a batch with its channels first, and then so many axes."""
    conv, norm = (nn.Conv1d, nn.BatchNorm1d) if axes == 1 else (nn.Conv2d, nn.BatchNorm2d)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [conv(inputs, outputs, 1), norm(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class Abstraction(nn.Module):
    """Describes the balls around `count` centres."""

    def __init__(self, count: int, channels: int, *scales: Scale, plain: bool) -> None:
        super().__init__()
        self.count, self.scales = count, scales
        self.sample = sample_in_a_loop if plain else ops.farthest_points
        self.find_balls = balls_by_sorting if plain else ops.ball_query
        self.layers = nn.ModuleList(shared_layers(3 + channels, *one[2], axes=2) for one in scales)

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        centres, described = pick(xyz, self.sample(xyz, self.count)), []
        for (radius, count, _), layers in zip(self.scales, self.layers, strict=True):
            members = self.find_balls(xyz, centres, radius, count)
            balls = pick(xyz, members) - centres.unsqueeze(2)
            if features is not None:
                balls = torch.cat([balls, pick(features, members)], 3)
            described.append(torch.max(layers(balls.permute(0, 3, 2, 1)), 2)[0])
        return centres, torch.cat(described, 1).transpose(1, 2)


class Propagation(nn.Module):
    """Gives each point the features of its three nearest centres, by inverse distance."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = shared_layers(*widths)

    def forward(self, xyz: Tensor, own: Tensor, centres: Tensor, features: Tensor) -> Tensor:
        distances, places = squared_distances(xyz, centres).sort(dim=-1)
        weights = 1 / (distances[:, :, :3] + 1e-4)
        weights = weights / weights.sum(2, keepdim=True)
        mixed = (pick(features, places[:, :, :3]) * weights.unsqueeze(3)).sum(2)
        joined = torch.cat([own, mixed], 2).transpose(1, 2)
        return self.layers(joined).transpose(1, 2)


def levels(centres: tuple[int, int], *, several_scales: bool, plain: bool) -> nn.ModuleList:
    first: list[Scale] = [(0.2, 32, (64, 64, 128))]
    second: list[Scale] = [(0.4, 64, (128, 128, 256))]
    if several_scales:
        first += [(0.1, 16, (32, 32, 64)), (0.4, 128, (64, 96, 128))]
        second = [(0.2, 32, (64, 64, 128)), *second, (0.8, 128, (128, 128, 256))]
    first, second = (
        [(radius, min(count, most), widths) for radius, count, widths in scales]
        for scales, most in zip((first, second), (2 * centres[0], centres[0]), strict=True)
    )
    return nn.ModuleList(
        [
            Abstraction(centres[0], 0, *first, plain=plain),
            Abstraction(centres[1], 320 if several_scales else 128, *second, plain=plain),
        ]
    )


class Classifier(nn.Module):
    def __init__(
        self,
        classes: int,
        centres: tuple[int, int] = (512, 128),
        *,
        several_scales: bool = False,
        plain: bool = False,
    ) -> None:
        super().__init__()
        self.levels = levels(centres, several_scales=several_scales, plain=plain)
        self.whole = shared_layers(3 + (640 if several_scales else 256), 256, 512, 1024)
        self.head = nn.Sequential()
        for inputs, outputs in pairwise((1024, 512, 256)):
            linear, norm = nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs)
            self.head.extend([linear, norm, nn.ReLU(), nn.Dropout(0.4)])
        self.head.append(nn.Linear(256, classes))

    def forward(self, xyz: Tensor) -> Tensor:
        xyz, features = self.levels[1](*self.levels[0](xyz, None))
        joined = torch.cat([xyz, features], 2).transpose(1, 2)
        return self.head(torch.max(self.whole(joined), 2)[0])


class Segmenter(nn.Module):
    def __init__(
        self,
        classes: int,
        centres: tuple[int, int] = (512, 128),
        *,
        several_scales: bool = False,
        plain: bool = False,
    ) -> None:
        super().__init__()
        self.levels = levels(centres, several_scales=several_scales, plain=plain)
        self.to_centres = Propagation(960 if several_scales else 384, 256, 128)
        self.to_points = Propagation(3 + 128, 128, 128)
        self.head = nn.Conv1d(128, classes, 1)

    def forward(self, xyz: Tensor) -> Tensor:
        centres, features = self.levels[0](xyz, None)
        features = self.to_centres(centres, features, *self.levels[1](centres, features))
        return self.head(self.to_points(xyz, xyz, centres, features).transpose(1, 2))
