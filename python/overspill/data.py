"""Prepared data sets, for a PyTorch loop."""

import operator
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from . import _core

__all__ = ["open"]

_IGNORED = -100  # PyTorch's losses leave it out by default.


class _Samples(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """No file stays open between reads, so a forked worker shares none. A pickle reopens them."""

    def __init__(self, arguments: tuple[Any, ...], *, is_test: bool) -> None:
        self._arguments, self._is_test = arguments, is_test
        self._shards = shards = _core.Shards(*arguments)
        names = list(map(os.fsdecode, shards.class_names()))
        self.classes = names or list(map(str, range(shards.classes)))
        self.warnings = list(map(os.fsdecode, shards.warnings()))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(_Samples, is_test=self._is_test), (self._arguments,)

    def __len__(self) -> int:
        return self._shards.size(self._is_test)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        data, labels = self._buffers(self._shards.shape())
        self._shards.read(self._is_test, self._place(index), data, labels)
        return self._as_tensors(data, labels)

    def slab(self, index: int, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """A sample's slices, rows or points from `start` up to `stop`. Only those are read."""
        length, *rest = self._shards.shape()
        if not 0 <= start < stop <= length:
            raise IndexError(f"a sample has {length} slices, so there is no slab {start}:{stop}")
        data, labels = self._buffers([stop - start, *rest])
        self._shards.read_slab(self._is_test, self._place(index), start, data, labels)
        return self._as_tensors(data, labels)

    def _place(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index} among {len(self)}")
        return operator.index(index) % len(self)

    def _buffers(self, shape: list[int]) -> tuple[np.ndarray, np.ndarray]:
        positions = shape[:-1] if self._shards.labels_per_sample() > 1 else []
        return np.empty(shape, np.float32), np.empty(positions, np.int32)

    def _as_tensors(self, data: np.ndarray, labels: np.ndarray) -> tuple[Tensor, Tensor]:
        x, y = torch.from_numpy(data), torch.from_numpy(labels).long()
        if self._shards.ignored_label is not None:
            y.masked_fill_(y == self._shards.ignored_label, _IGNORED)
        return x.movedim(-1, 0).contiguous() if x.dim() > 2 else x, y


def open(
    path: str | os.PathLike[str],
    split: Literal["train", "test"] = "train",
    *,
    points: int | None = None,
    test_area: int | None = None,
    ignore_label: int | None = None,
    data_key: str = "data",
    label_key: str = "label",
) -> _Samples:
    """A `torch.utils.data.Dataset` of pairs of a sample and its labels.

    `path` and the options are those of `overspill train`. Images, clips and volumes have their
    channels first, and a cloud is [points, channels]. Bytes are standardised. An ignored label is
    -100. The result also has `classes`, their names, and `slab`.

    Raises:
        ValueError: A file is missing, damaged or not a data set.
    """
    if split not in ("train", "test"):
        raise ValueError(f"split must be 'train' or 'test', not {split!r}")
    arguments = (str(Path(path).absolute()), points, test_area, ignore_label, data_key, label_key)
    samples = _Samples(arguments, is_test=split == "test")
    if not len(samples):
        raise ValueError(f"{path} has only one split; leave `split` out to take all of it")
    for warning in samples.warnings:
        warnings.warn(warning, stacklevel=2)
    return samples
