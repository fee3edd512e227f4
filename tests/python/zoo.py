"""Models as their users write them, which the front end has to take unchanged."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def double_conv(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Its ways up alternate between a transposed convolution and bilinear upsampling."""

    def __init__(self, classes=3, width=64, depth=4):
        super().__init__()
        widths = [width << level for level in range(depth + 1)]
        self.down = nn.ModuleList(map(double_conv, [3, *widths], widths))
        self.grow, self.up = nn.ModuleList(), nn.ModuleList()
        for level, narrow in enumerate(reversed(widths[:-1])):
            if level % 2 == 0:
                self.grow.append(nn.ConvTranspose2d(2 * narrow, narrow, 2, stride=2))
            else:
                grow = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
                self.grow.append(nn.Sequential(nn.Conv2d(2 * narrow, narrow, 1), grow))
            self.up.append(double_conv(2 * narrow, narrow))
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, x):
        skips = []
        for stage in self.down:
            x = stage(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for grow, stage, skip in zip(self.grow, self.up, reversed(skips[:-1]), strict=True):
            x = grow(x)
            tall, wide = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
            x = F.pad(x, [wide // 2, wide - wide // 2, tall // 2, tall - tall // 2])
            x = stage(torch.cat([skip, x], dim=1))
        return self.head(x)


class TNet(nn.Module):
    def __init__(self, size, width):
        super().__init__()
        self.size = size
        self.conv1, self.conv2 = nn.Conv1d(size, 64, 1), nn.Conv1d(64, width, 1)
        self.fc1, self.fc2 = nn.Linear(width, 256), nn.Linear(256, size * size)
        self.bn1, self.bn2, self.bn3 = map(nn.BatchNorm1d, (64, width, 256))

    def forward(self, x):
        batch = x.size()[0]
        x = F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))
        x = torch.max(x, 2, keepdim=True)[0].view(-1, x.size(1))
        x = self.fc2(F.relu(self.bn3(self.fc1(x))))
        identity = torch.from_numpy(np.eye(self.size).flatten().astype(np.float32))
        x = x + identity.view(1, self.size * self.size).repeat(batch, 1).to(x.dtype)
        return x.view(-1, self.size, self.size)


class PointNet(nn.Module):
    """On [B, 3, N]. With `segments` it labels each point, as [B, classes, N]."""

    def __init__(self, classes=10, width=1024, segments=False, dropout=0.0):
        super().__init__()
        self.segments = segments
        self.input_turn, self.feature_turn = TNet(3, width), TNet(64, width)
        self.conv1, self.conv2 = nn.Conv1d(3, 64, 1), nn.Conv1d(64, width, 1)
        self.bn1, self.bn2, self.bn3 = map(nn.BatchNorm1d, (64, width, 256))
        self.fc1 = nn.Conv1d(width + 64, 256, 1) if segments else nn.Linear(width, 256)
        self.fc2 = nn.Conv1d(256, classes, 1) if segments else nn.Linear(256, classes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        batch, _, points = x.size()
        x = torch.bmm(x.transpose(2, 1), self.input_turn(x)).transpose(2, 1)
        x = F.relu(self.bn1(self.conv1(x)))
        local = torch.bmm(x.transpose(2, 1), self.feature_turn(x)).transpose(2, 1)
        x = torch.max(self.bn2(self.conv2(local)), 2, keepdim=True)[0].view(batch, -1)
        if self.segments:
            x = torch.cat([x.view(batch, -1, 1).repeat(1, 1, points), local], 1)
        x = self.fc2(F.relu(self.bn3(self.dropout(self.fc1(x)))))
        if not self.segments:
            return F.log_softmax(x, dim=1)
        x = x.transpose(2, 1).contiguous()
        return F.log_softmax(x.view(-1, x.size(2)), dim=-1).view(batch, points, -1).mT


def graph_features(x, k, keys=None, names_card=False):
    """[B, C, N] to [B, 2C, N, k], by a distance matrix and a flat index, as most ports do."""
    batch, channels, points = x.size()
    keys = x if keys is None else keys
    products = -2 * torch.matmul(keys.transpose(2, 1), keys)
    squares = torch.sum(keys**2, dim=1, keepdim=True)
    index = (-squares - products - squares.transpose(2, 1)).topk(k=k, dim=-1)[1]
    index = (
        index
        + torch.arange(0, batch, device=torch.device("cuda") if names_card else x.device).view(
            -1, 1, 1
        )
        * points
    ).view(-1)
    x = x.transpose(2, 1).contiguous()
    others = x.view(batch * points, -1)[index, :].view(batch, points, k, channels)
    x = x.view(batch, points, 1, channels).repeat(1, 1, k, 1)
    return torch.cat((others - x, x), dim=3).permute(0, 3, 1, 2).contiguous()


class Dgcnn(nn.Module):
    """Each BatchNorm of a unit is registered under two names."""

    def __init__(self, classes=40, k=20, segments=False, dropout=0.0):
        super().__init__()
        self.k, self.segments = k, segments
        sizes = [(6, 64), (128, 64), (128, 128), (256, 256), (512, 1024)]
        if segments:
            sizes = [(18, 64), (64, 64), (128, 64), (64, 64), (128, 64)]
            sizes += [(192, 1024), (1216, 512), (512, 256)]
        for number, (inputs, outputs) in enumerate(sizes, 1):
            on_edges = number < 5 + segments
            conv, norm = (nn.Conv2d, nn.BatchNorm2d) if on_edges else (nn.Conv1d, nn.BatchNorm1d)
            unit = [conv(inputs, outputs, 1, bias=False), norm(outputs), nn.LeakyReLU(0.2)]
            self.add_module(f"bn{number}", unit[1])
            self.add_module(f"conv{number}", nn.Sequential(*unit))
        self.dropout = nn.Dropout(dropout)
        if segments:
            self.conv9 = nn.Conv1d(256, classes, 1, bias=False)
        else:
            self.linear1, self.bn6 = nn.Linear(2048, 512, bias=False), nn.BatchNorm1d(512)
            self.linear2, self.bn7 = nn.Linear(512, 256), nn.BatchNorm1d(256)
            self.linear3 = nn.Linear(256, classes)

    def forward(self, x):
        if self.segments:
            return self.segment(x)
        batch, stages = x.size(0), []
        for unit in (self.conv1, self.conv2, self.conv3, self.conv4):
            x = unit(graph_features(x, self.k)).max(dim=-1, keepdim=False)[0]
            stages.append(x)
        x = self.conv5(torch.cat(stages, dim=1))
        pooled = F.adaptive_max_pool1d(x, 1), F.adaptive_avg_pool1d(x, 1)
        x = torch.cat([part.view(batch, -1) for part in pooled], 1)
        x = self.dropout(F.leaky_relu(self.bn6(self.linear1(x)), negative_slope=0.2))
        x = self.dropout(F.leaky_relu(self.bn7(self.linear2(x)), negative_slope=0.2))
        return self.linear3(x)

    def segment(self, x):
        x1 = self.conv2(self.conv1(graph_features(x, self.k, x[:, 6:]))).max(dim=-1)[0]
        x2 = self.conv4(self.conv3(graph_features(x1, self.k))).max(dim=-1)[0]
        x3 = self.conv5(graph_features(x2, self.k)).max(dim=-1)[0]
        scene = self.conv6(torch.cat((x1, x2, x3), dim=1)).max(dim=-1, keepdim=True)[0]
        x = torch.cat((scene.repeat(1, 1, x.size(2)), x1, x2, x3), dim=1)
        return self.conv9(self.dropout(self.conv8(self.conv7(x))))
