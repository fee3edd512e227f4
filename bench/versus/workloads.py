"""What is timed, and in which budgets."""

from collections.abc import Sequence
from dataclasses import dataclass

from versus.sizes import GIB, MIB, parse_bytes


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    shape: Sequence[int]
    """Of one sample, channels last."""
    classes: int
    budgets: Sequence[int | None] = (None,)
    """Overspill's device memory in bytes, one run for each. None is unlimited."""

    @property
    def title(self) -> str:
        return f"{self.model}, {' x '.join(map(str, (self.batch, *self.shape)))}"


SMALL = (
    Workload("dgcnn-seg", 4, (4096, 9), 13, [128 * MIB]),
    Workload("dgcnn-cls", 8, (1024, 3), 40, [128 * MIB]),
    Workload("resnet50", 32, (224, 224, 3), 6, [700 * MIB]),
    Workload("convnet", 64, (80, 180, 1), 10),
)
FULL_SIZE = (
    Workload("dgcnn-seg", 24, (4096, 9), 13, [GIB]),
    Workload("tsn-resnet50", 50, (7, 224, 224, 3), 400, [7 * GIB, 3328 * MIB]),
    Workload("vgg16", 256, (224, 224, 3), 1000, [3328 * MIB]),
)


def suite(device: str) -> Sequence[Workload]:
    return SMALL if device == "cpu" else SMALL + FULL_SIZE


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ValueError(f"expected a positive whole number, not '{text}'")
    return int(text)


def parse_workload(words: Sequence[str]) -> Workload:
    """Reads MODEL BATCH SHAPE CLASSES [BUDGET ...], such as dgcnn-seg 4 4096x9 13 128MiB."""
    if len(words) < 4:
        raise ValueError(f"expected MODEL BATCH SHAPE CLASSES, not '{' '.join(words)}'")
    model, batch, shape, classes, *budgets = words
    return Workload(
        model,
        parse_count(batch),
        [parse_count(extent) for extent in shape.split("x")],
        parse_count(classes),
        [None if text == "unlimited" else parse_bytes(text) for text in budgets or ["unlimited"]],
    )
