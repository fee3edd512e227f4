"""Checks the tensors that a user passes, and turns them into what the runtime takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Inputs: TypeAlias = Tensor | Sequence[Tensor] | Mapping[str, Tensor]

LARGEST_INTEGER = 1 << 24  # The runtime computes with floats, which are exact this far.


def as_tensor(value: object, name: str) -> Tensor:
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.copy())
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    return value.detach().cpu()


def as_array(tensor: Tensor) -> Any:
    return (
        tensor.to(torch.float32 if tensor.is_floating_point() else torch.int32).contiguous().numpy()
    )


def flatten(inputs: Inputs) -> tuple[list[Any], list[str]]:
    """The tensors, and their keywords if they have any."""
    if isinstance(inputs, Mapping):
        return list(inputs.values()), list(inputs)
    return list(inputs) if isinstance(inputs, tuple | list) else [inputs], []


def first_marked(marks: Tensor, values: Tensor) -> tuple[int, Any] | None:
    """The sample and the value of the first element that `marks` sets. Samples lie along axis 0."""
    if not marks.any():
        return None
    place = tuple(marks.nonzero()[0].tolist())
    return place[0], values[place].item()


def check_values(tensor: Tensor, name: str) -> None:
    """Refuses what would ruin the weights, or be misread. Infinities may be part of a mask."""
    if tensor.is_floating_point():
        if np.isnan(as_array(tensor).max(initial=0)) and (
            bad := first_marked(tensor.isnan(), tensor)
        ):
            raise ValueError(f"sample {bad[0]} has NaN in {name}")
    elif bad := first_marked(tensor.long().abs() > LARGEST_INTEGER, tensor):
        raise ValueError(f"sample {bad[0]} has {bad[1]} in {name}; integers can be up to 2^24")


def _kind(tensor: Tensor) -> object:
    return "integers" if tensor.dtype in (torch.int32, torch.int64) else tensor.dtype


@dataclass(frozen=True)
class Signature:
    """What a model takes."""

    names: Sequence[str]
    kinds: Sequence[object]
    shapes: Sequence[tuple[int, ...]]  # Of one sample.

    @staticmethod
    def of(names: Sequence[str], example: Sequence[Tensor]) -> "Signature":
        return Signature(names, [_kind(x) for x in example], [tuple(x.shape[1:]) for x in example])

    def check(self, inputs: Inputs, *, any_length: bool) -> list[Tensor]:
        given, keywords = flatten(inputs)
        if keywords and sorted(keywords) != sorted(self.names):
            raise ValueError(
                f"the model takes {', '.join(self.names)}, but was given {', '.join(keywords)}"
            )
        if len(given) != len(self.names):
            raise ValueError(
                f"the model takes {', '.join(self.names)}, but was given {len(given)} inputs"
            )
        if keywords:
            given = [given[keywords.index(name)] for name in self.names]
        tensors: list[Tensor] = []
        for value, name, kind, shape in zip(
            given, self.names, self.kinds, self.shapes, strict=True
        ):
            title = f"the input '{name}'"
            x = as_tensor(value, title)
            tensors.append(x)
            wanted = [
                len(tensors[0]) if tensors[0].dim() == 1 + len(self.shapes[0]) else "B",
                *shape,
            ]
            expected, found = str(wanted).replace("'", ""), list(x.shape)
            if _kind(x) != kind:
                raise TypeError(
                    f"{title} must be {kind} of shape {expected}, but is {x.dtype} of shape {found}"
                )
            if (
                len(found) != len(wanted)
                or found[0] != wanted[0]
                or not (any_length or found == wanted)
            ):
                raise ValueError(f"{title} must have the shape {expected}, but has {found}")
            if x.numel() == 0:
                raise ValueError(
                    f"{title} is empty: it has the shape {found}, and the example {expected}"
                )
            check_values(x, title)
        return tensors


@dataclass(frozen=True)
class Output:
    """The shape of a model's result at a batch of one, and the axis that grows with the batch."""

    shape: tuple[int, ...]
    axis: int

    def shape_for(self, samples: int) -> list[int]:
        return [
            size * samples if axis == self.axis else size for axis, size in enumerate(self.shape)
        ]

    def split(self, whole: Tensor) -> Tensor:
        """From a batch's tensor to [samples, *shape]."""
        return whole.unflatten(self.axis, (-1, self.shape[self.axis])).movedim(self.axis, 0)

    def join(self, flat: Any, order: Sequence[int]) -> Tensor:
        """To a batch's tensor, from an array in which each sample is dense in `order`."""
        stored = torch.from_numpy(flat).view(-1, *[self.shape[axis] for axis in order])
        samples = stored.permute(0, *[1 + list(order).index(axis) for axis in range(len(order))])
        return samples.movedim(0, self.axis).flatten(self.axis, self.axis + 1).contiguous()
