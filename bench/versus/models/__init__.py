"""The built-in models in PyTorch, with the same maths and tensor names.

Each takes its input channels last and returns logits with the classes on axis 1.
"""

from collections.abc import Callable

from versus.models.base import Model
from versus.models.clouds import DgcnnCls, DgcnnSeg
from versus.models.images import ConvNet, ResNet, Vgg16

BUILDERS: dict[str, Callable[[int, int], Model]] = {
    "convnet": ConvNet,
    "resnet18": lambda channels, classes: ResNet(18, channels, classes),
    "resnet50": lambda channels, classes: ResNet(50, channels, classes),
    "tsn-resnet50": lambda channels, classes: ResNet(50, channels, classes),
    "vgg16": Vgg16,
    "dgcnn-cls": DgcnnCls,
    "dgcnn-seg": DgcnnSeg,
}


def build(name: str, channels: int, classes: int) -> Model:
    if name not in BUILDERS:
        raise SystemExit(f"There is no PyTorch model '{name}'; there are {', '.join(BUILDERS)}.")
    return BUILDERS[name](channels, classes)
