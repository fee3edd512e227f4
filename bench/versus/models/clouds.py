"""DGCNN, for classifying and for segmenting point clouds."""

import torch
from torch import Tensor, nn

from versus.models.base import DROPOUT, Model

NEIGHBOURS = 20


def edge_unit(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, True)
    )


def point_unit(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, 1, bias=False), nn.BatchNorm1d(outputs), nn.LeakyReLU(0.2, True)
    )


def nearest(points: Tensor) -> Tensor:
    """[B, N, C] -> the indices [B, N, k] of each point's k nearest points, itself included."""
    norms = points.square().sum(2)
    distances = torch.baddbmm(norms[:, None], points, points.mT, alpha=-2)
    return distances.topk(NEIGHBOURS, largest=False)[1]


def edge_conv(units: list[nn.Module], x: Tensor, keys: Tensor) -> Tensor:
    """[B, C, N] -> [B, C', N]: `units` on each edge [x_j - x_i, x_i], then the maximum over j."""
    batch, channels, count = x.shape
    first_row = count * torch.arange(batch, device=x.device).view(-1, 1, 1)
    rows = x.mT.reshape(-1, channels)
    neighbours = rows[nearest(keys.detach().mT) + first_row]
    centres = rows.view(batch, count, 1, channels).expand_as(neighbours)
    edges = torch.cat((neighbours - centres, centres), 3).permute(0, 3, 1, 2)
    for unit in units:
        edges = unit(edges)
    return edges.max(3)[0]


class DgcnnCls(Model):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = edge_unit(2 * channels, 64), edge_unit(128, 64)
        self.conv3, self.conv4 = edge_unit(128, 128), edge_unit(256, 256)
        self.conv5 = point_unit(512, 1024)
        self.linear1, self.bn6 = nn.Linear(2048, 512, bias=False), nn.BatchNorm1d(512)
        self.linear2, self.bn7 = nn.Linear(512, 256), nn.BatchNorm1d(256)
        self.linear3 = nn.Linear(256, classes)
        self.finish = nn.Sequential(nn.LeakyReLU(0.2), nn.Dropout(DROPOUT))

    def forward(self, points: Tensor) -> Tensor:
        x, stages = points.mT, []
        for unit in (self.conv1, self.conv2, self.conv3, self.conv4):
            x = self.block(lambda x, unit=unit: edge_conv([unit], x, x), x)
            stages.append(x)
        x = self.block(self.conv5, torch.cat(stages, 1))
        x = torch.cat((x.max(2)[0], x.mean(2)), 1)
        x = self.finish(self.bn6(self.linear1(x)))
        return self.linear3(self.finish(self.bn7(self.linear2(x))))


class DgcnnSeg(Model):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        # Nine channels are S3DIS blocks, whose first graph is built on room coordinates.
        self.position = slice(6, 9) if channels == 9 else slice(0, 3)
        self.conv1, self.conv2 = edge_unit(2 * channels, 64), edge_unit(64, 64)
        self.conv3, self.conv4 = edge_unit(128, 64), edge_unit(64, 64)
        self.conv5, self.conv6 = edge_unit(128, 64), point_unit(192, 1024)
        self.conv7, self.conv8 = point_unit(1216, 512), point_unit(512, 256)
        self.dropout, self.conv9 = nn.Dropout(DROPOUT), nn.Conv1d(256, classes, 1, bias=False)

    def head(self, scene: Tensor, local: Tensor) -> Tensor:
        x = torch.cat((scene.expand(-1, -1, local.shape[2]), local), 1)
        return self.conv9(self.dropout(self.conv8(self.conv7(x))))

    def forward(self, points: Tensor) -> Tensor:
        first, second = [self.conv1, self.conv2], [self.conv3, self.conv4]
        x1 = self.block(lambda x: edge_conv(first, x, x[:, self.position]), points.mT)
        x2 = self.block(lambda x: edge_conv(second, x, x), x1)
        x3 = self.block(lambda x: edge_conv([self.conv5], x, x), x2)
        local = torch.cat((x1, x2, x3), 1)
        scene = self.block(lambda x: self.conv6(x).max(2, keepdim=True)[0], local)
        return self.block(self.head, scene, local)
