"""The options that `wrap` and `Trainer` share, checked and in the runtime's terms."""

import operator
import os
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

import torch

from . import _core

Choice = TypeVar("Choice", bound=Enum)
Strategy: TypeAlias = Literal["auto", "offload", "recompute"]
Precision: TypeAlias = Literal["fp32", "tf32", "fp16", "bf16"]


def count(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value < 1 << 63:
        raise ValueError(f"{name} must be from {least} to 2^63, not {value}")
    return operator.index(value)


def _bytes(name: str, size: int | str | None) -> int | None:
    try:
        return None if size is None else _core.parse_bytes(str(size))
    except ValueError as problem:
        raise ValueError(f"{name}: {problem}") from None


def _choice(name: str, kind: type[Choice], value: str) -> Choice:
    if value not in kind.__members__:
        raise ValueError(f"{name} must be one of {', '.join(kind.__members__)}, not {value!r}")
    return kind[value]


@dataclass(frozen=True)
class Resources:
    device: str | torch.device
    device_memory: int | str | None
    host_memory: int | str | None
    tile: int | None
    strategy: Strategy
    precision: Precision | None  # None follows autocast.
    measure: bool
    deterministic: bool = True
    fallback: bool = True
    slabs: int | None = None
    distributed: bool = False

    @property
    def is_narrow(self) -> bool:
        return self.precision in ("fp16", "bf16")

    @property
    def fallback_remark(self) -> str | None:
        return None if self.fallback else "With fallback=False, nothing is left to PyTorch"

    @property
    def cache(self) -> Path | None:
        if not self.measure:
            return None
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "overspill")

    def options(self, ranks: _core.Ranks | None = None) -> _core.Options:
        options = _core.Options()
        options.device = str(self.device)
        options.device_memory = _bytes("device_memory", self.device_memory)
        options.host_memory = _bytes("host_memory", self.host_memory)
        options.tile = None if self.tile is None else count("tile", self.tile)
        options.slabs = None if self.slabs is None else count("slabs", self.slabs)
        options.strategy = _choice("strategy", _core.Strategy, self.strategy)
        options.precision = _choice(
            "precision", _core.Precision, "fp32" if self.precision is None else self.precision
        )
        for name in ("deterministic", "fallback", "distributed"):
            if not isinstance(flag := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {flag!r}")
        options.deterministic = self.deterministic
        if ranks:
            options.join(ranks)
        if self.cache:
            options.cost_cache = self.cache
        return options
