"""What a run asks for and what comes of it."""

from dataclasses import dataclass
from enum import Enum

from versus.workloads import Workload


@dataclass(frozen=True)
class Settings:
    device: str
    steps: int
    """Timed steps, which follow one warm-up step."""
    link_bandwidth: int | None
    """Bytes per second between Overspill's two pools on the CPU. None on a card."""
    precision: str = "fp32"
    """On both sides. For fp16 and bf16, PyTorch runs under autocast."""


class Mode(Enum):
    """How PyTorch runs the model, and holds activations for the backward pass."""

    EAGER = "eager"
    AUTOCAST = "autocast"
    """Eager in bf16, whatever the precision. A card's usual precision is mixed already."""
    COMPILED = "compiled"
    CHECKPOINTED = "checkpointed"
    SAVE_ON_CPU = "save_on_cpu"


def modes(device: str) -> list[Mode]:
    """Those that mean something on the device."""
    pointless = Mode.SAVE_ON_CPU if device == "cpu" else Mode.AUTOCAST
    return [mode for mode in Mode if mode is not pointless]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    device_bytes: int
    host_bytes: int = 0


class Failure(Enum):
    OUT_OF_MEMORY = "out of memory"
    NOT_COMPILED = "did not compile"
    ERROR = "failed"


Outcome = Measurement | Failure


@dataclass(frozen=True)
class Comparison:
    work: Workload
    overspill: dict[int | None, Outcome]
    """By budget."""
    pytorch: dict[Mode, Outcome]

    @property
    def has_error(self) -> bool:
        return Failure.ERROR in (*self.overspill.values(), *self.pytorch.values())
