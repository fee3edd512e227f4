"""The steps that are counted, at the sizes that we train."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

from architectures.catalogue import load
from versus import models

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Step:
    """Forward, cross-entropy, backward and the update. Inputs and labels need no real values."""

    model: nn.Module
    inputs: tuple[Tensor, ...]
    labels: Tensor
    optimizer: str
    momentum: float = 0.0
    builtin: tuple[str, int] | None = None
    """Our model's name and classes. Without them, `model` is imported."""
    is_compared: bool = True
    """Whether PyTorch's step is counted too."""

    @property
    def size(self) -> str:
        return " x ".join(map(str, self.inputs[0].shape))


def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.zeros((), dtype=dtype).expand(shape)


def built_in(name: str, shape: tuple[int, ...], labelled_axes: int, classes: int) -> Step:
    with torch.device("meta"):
        model = models.build(name, shape[-1], classes)
    labels = zeros(*shape[:labelled_axes], dtype=torch.int64)
    return Step(model, (zeros(*shape),), labels, "sgd", 0.9, (name, classes))


def unet() -> Step:
    sys.path.append(str(ROOT / "tests/python"))
    model = importlib.import_module("zoo").UNet()
    return Step(
        model, (torch.randn(16, 3, 256, 256),), zeros(16, 256, 256, dtype=torch.int64), "adam"
    )


def unet3d() -> Step:
    """MONAI's, with instance norm and max pooling."""
    model = load("monai.networks.nets").BasicUNet(3, 1, 3)
    return Step(
        model,
        (torch.randn(4, 1, 64, 64, 64),),
        zeros(4, 64, 64, 64, dtype=torch.int64),
        "adam",
        is_compared=False,
    )


def pointnet2() -> Step:
    """For segmentation, with `overspill.ops`."""
    sys.path.append(str(ROOT / "samples"))
    model = importlib.import_module("pointnet2_models").Segmenter(13)
    return Step(
        model,
        (torch.rand(16, 1024, 3),),
        zeros(16, 1024, dtype=torch.int64),
        "adam",
        is_compared=False,
    )


def bert() -> Step:
    """BERT-base, with dropout and a padding mask."""
    model = transformers.BertForSequenceClassification(transformers.BertConfig()).train()
    mask = (torch.arange(512) < torch.linspace(512, 256, 16)[:, None]).long()
    tokens = torch.randint(1000, 30000, mask.shape) * mask
    return Step(model, (tokens, mask), zeros(16, dtype=torch.int64), "adamw")


WORKLOADS: dict[str, Callable[[], Step]] = {
    "resnet50": lambda: built_in("resnet50", (32, 224, 224, 3), 1, 1000),
    "dgcnn-seg": lambda: built_in("dgcnn-seg", (24, 4096, 9), 2, 13),
    "unet": unet,
    "bert": bert,
    "unet3d": unet3d,
    "pointnet2": pointnet2,
}
