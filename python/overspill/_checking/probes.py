"""Keeps the comparison with PyTorch small, and remembers the models that have passed it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from math import prod
from pathlib import Path

import torch
from torch import Tensor

from .. import _core
from .._capture.subject import Subject
from .._capture.tracing import Take, with_other_size
from .trials import small_batch, trial

# In elements of all the tensors that a call makes.
_SMALL, _TOO_LARGE = 32 << 20, 128 << 20
_LEAST_HALVED = 32
_WORTH_HALVING = 0.9
_MOST_VERDICTS = 1024


def _elements(subject: Subject, inputs: Sequence[Tensor]) -> int:
    symbols = Take.undone(subject, inputs, len(inputs[0])).recording
    return sum(
        prod(one.geometry.shape)
        for symbol, one in enumerate(symbols.symbols)
        if one.memory == symbol and symbol not in symbols.given
    )


class Probe:
    """A few samples like the example's. They get values only once they are cropped."""

    def __init__(self, example: Sequence[Tensor], samples: int) -> None:
        # A copy lets go of the rest of a batch. One large sample has no rest.
        self._example = [x[:samples].clone() if len(x) > samples else x.detach() for x in example]
        self.shapes = [
            torch.empty(samples, *x.shape[1:], dtype=x.dtype, device="meta") for x in example
        ]

    def values(self, shapes: Sequence[Tensor]) -> list[Tensor]:
        parts = zip(self._example, shapes, strict=True)
        return small_batch([x[tuple(map(slice, part.shape))] for x, part in parts], len(shapes[0]))

    def cropped(self, subject: Subject) -> tuple[list[Tensor], bool]:
        """The longest axes halved while that helps, and whether the shapes are small enough."""
        best, elements = self.shapes, _elements(subject, self.shapes)
        with suppress(Exception):  # The model does not take inputs that small.
            shapes, count = best, elements
            while count > _SMALL:
                size = max((size for x in shapes for size in x.shape[1:]), default=0)
                if size < _LEAST_HALVED:
                    break
                shapes = with_other_size(shapes, size, size // 2)
                before, count = count, _elements(subject, shapes)
                if count > _WORTH_HALVING * before:  # As where a model samples so many points.
                    break
                if count <= _TOO_LARGE:
                    if not all(x.is_floating_point() for x in shapes):
                        trial(subject, subject, self.values(shapes))  # Indices may point too far.
                    best, elements = shapes, count
        return best, elements <= _TOO_LARGE


@cache
def _builds() -> str:
    files = [Path(_core.__file__), *sorted(Path(__file__).parents[1].rglob("*.py"))]
    stamps = [(one.stat().st_size, one.stat().st_mtime_ns) for one in files]
    return f"{torch.__version__} {stamps}"


class Verdict:
    """Whether the comparison has passed before, for this text, this PyTorch and this Overspill."""

    def __init__(self, cache_folder: Path | None, text: str) -> None:
        name = hashlib.sha256((_builds() + text).encode()).hexdigest()
        self._file = cache_folder and cache_folder / "checked" / name

    def has_passed(self) -> bool:
        with suppress(OSError):
            return self._file is not None and self._file.is_file()
        return False

    def note_pass(self) -> None:
        if self._file is None:
            return
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch()
            files = sorted(self._file.parent.iterdir(), key=lambda one: one.stat().st_mtime)
            for old in files[:-_MOST_VERDICTS]:
                old.unlink()
