"""What each random operator draws, as a plain distribution that is scaled and moved."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

# What each plain number is when the runtime is compared with PyTorch, where no two draws agree.
TYPICAL = 0.5


class Draw(NamedTuple):
    kind: str  # "uniform", "whole" (uniform, and rounded down), "normal", "exponential" or "trial".
    scale: Any = 1.0  # A number or a tensor. For a trial, its probability.
    offset: Any = 0


def _whole(low: int, high: int | None) -> Draw:
    return Draw("whole", 1 << 63 if high is None else high - low, low)


# From the arguments, by name.
DRAWS: dict[str, Callable[[Mapping[str, Any]], Draw]] = {
    "bernoulli": lambda named: Draw("trial", named.get("p", named["self"])),
    "exponential": lambda named: Draw("exponential", 1 / named["lambd"]),
    "normal": lambda named: Draw("normal", named["std"], named["mean"]),
    "rand": lambda _: Draw("uniform"),
    "randint": lambda named: _whole(named.get("low", 0), named["high"]),
    "randn": lambda _: Draw("normal"),
    "random": lambda named: _whole(named.get("from", 0), named.get("to")),
    "uniform": lambda named: Draw("uniform", named["to"] - named["from"], named["from"]),
}
DRAWS |= {f"{name}_like": DRAWS[name] for name in ("rand", "randint", "randn")}
