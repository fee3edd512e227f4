"""The image and video models. They are written out so that torchvision need not be installed."""

from torch import Tensor, nn

from versus.models.base import DROPOUT, Model


def initialise_convolutions(model: nn.Module) -> None:
    """As torchvision does. Gradients that vanish into denormals would slow the CPU down."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class ConvNet(Model):
    """The four-stage convolution stack of CRNN text recognisers, under a classifier."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()

        def unit(inputs: int, outputs: int) -> list[nn.Module]:
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return [conv, nn.BatchNorm2d(outputs), nn.ReLU(True)]

        self.stages = nn.ModuleList(
            nn.Sequential(*unit(i, o), *unit(o, o), nn.MaxPool2d(2, ceil_mode=True))
            for i, o in ((channels, 16), (16, 32), (32, 64), (64, 128))
        )
        self.fc = nn.Linear(128, classes)

    def forward(self, images: Tensor) -> Tensor:
        x = images.permute(0, 3, 1, 2)
        for stage in self.stages:
            x = self.block(stage, x)
        return self.fc(x.mean((2, 3)))


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        return self.bn2(self.conv2(y)).add_(self.downsample(x)).relu_()


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        width = outputs // 4
        self.conv1, self.bn1 = convolution(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = convolution(width, outputs, 1), nn.BatchNorm2d(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()


class ResNet(Model):
    """ResNet-18 or 50. A clip [B, T, H, W, C] gives TSN: the mean of its frames' logits."""

    def __init__(self, depth: int, channels: int, classes: int) -> None:
        super().__init__()
        residual, width, counts = {
            18: (BasicBlock, 64, (2, 2, 2, 2)),
            50: (Bottleneck, 256, (3, 4, 6, 3)),
        }[depth]
        self.conv1, self.bn1 = convolution(channels, 64, 7, 2), nn.BatchNorm2d(64)
        inputs = 64
        for stage, count in enumerate(counts):
            outputs = width << stage
            first = residual(inputs, outputs, 2 if stage else 1)
            rest = [residual(outputs, outputs, 1) for _ in range(count - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(first, *rest))
            inputs = outputs
        self.fc = nn.Linear(inputs, classes)
        initialise_convolutions(self)

    def stem(self, x: Tensor) -> Tensor:
        return nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)

    def forward(self, images: Tensor) -> Tensor:
        x = self.block(self.stem, images.flatten(0, -4).permute(0, 3, 1, 2))
        for residual in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            x = self.block(residual, x)
        logits = self.fc(x.mean((2, 3)))
        return logits.view(len(images), -1, logits.shape[1]).mean(1)


class Vgg16(Model):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.features, self.stages = nn.Sequential(), []
        for width, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
            start = len(self.features)
            for _ in range(count):
                self.features.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(True)])
                channels = width
            self.features.append(nn.MaxPool2d(2))
            self.stages.append(self.features[start:])
        self.classifier = nn.Sequential(
            *(nn.Linear(512 * 7 * 7, 4096), nn.ReLU(True), nn.Dropout(DROPOUT)),
            *(nn.Linear(4096, 4096), nn.ReLU(True), nn.Dropout(DROPOUT)),
            nn.Linear(4096, classes),
        )
        initialise_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        x = images.permute(0, 3, 1, 2)
        for stage in self.stages:
            x = self.block(stage, x)
        return self.classifier(nn.functional.adaptive_avg_pool2d(x, 7).flatten(1))
