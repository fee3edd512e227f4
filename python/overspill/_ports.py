"""Copies tensors to and from the runtime's host slots."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._capture.batch_axis import Share
from ._capture.recording import Geometry
from ._frames import users_line

_EXACT_IN_FLOATS = 1 << 24


@dataclass(frozen=True)
class Port:
    """How one tensor lies in a slot: a sample after the other if `per_sample`, each in `order`."""

    symbol: int
    geometry: Geometry  # PyTorch's, of the whole batch.
    shape: tuple[int, ...]  # Of one sample.
    order: Sequence[int]
    stored: torch.dtype
    per_sample: bool
    share: Share | None
    samples: int

    def _views(self, slot: Any, tensor: Tensor) -> tuple[Tensor, Tensor]:
        """The slot and the tensor, in one shape. If all samples hold the same, the first counts."""
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        rows = self.samples if self.share else 1
        slot = np.require(slot, requirements="W")  # PyTorch has no tensors that are read-only.
        flat = torch.from_numpy(slot).view(self.stored)[: rows * prod(self.shape)]
        stored = flat.view(rows, *[self.shape[axis] for axis in self.order])
        stored = stored.permute(0, *[1 + self.order.index(axis) for axis in range(len(self.shape))])
        if not self.share:
            return stored[0], tensor
        parts = stored.unflatten(self.share.axis + 1, (-1, self.share.inner))
        return parts, self.share.by_sample(tensor, self.samples)

    def write(self, slot: Any, tensor: Tensor) -> None:
        if self.per_sample and not self.share:
            slot.fill(0)
        rounded = self.stored.is_floating_point and not (
            tensor.is_floating_point() or tensor.is_complex()
        )
        if rounded and tensor.long().abs().max() > _EXACT_IN_FLOATS:
            raise ValueError(
                f"the model that is called{users_line()} uses a tensor of shape "
                f"{list(tensor.shape)} with integers beyond 2^24, which only a tensor with the "
                "batch as its first axis may hold"
            )
        stored, values = self._views(slot, tensor.detach())
        stored.copy_(values)

    def read(self, slot: Any) -> Tensor:
        """A new tensor, with the strides that PyTorch would have given it."""
        tensor = torch.empty_like(self.geometry.without_data(), device="cpu")
        stored, values = self._views(slot, tensor)
        values.copy_(stored)
        return tensor
