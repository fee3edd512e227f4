"""Checks the tensors that a user passes, and turns them into what the runtime takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Inputs: TypeAlias = Tensor | Sequence[Any] | Mapping[str, Any]
Place: TypeAlias = tuple[int | str, ...]  # The keys that lead to one tensor among the inputs.

# How the runtime takes each element type.
STORED = {"f32": torch.float32, "bool": torch.float32, "i32": torch.int32, "i64": torch.int64}


def as_tensor(value: object, name: str) -> Tensor:
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.copy())
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    return value.detach().cpu()


def element_of(dtype: torch.dtype) -> str:
    """An input's element type. Narrow integers, such as pixels, are uploaded in 32 bits."""
    if dtype.is_floating_point:
        return "f32"
    return "bool" if dtype == torch.bool else "i32" if dtype.itemsize < 4 else "i64"


def as_array(tensor: Tensor) -> Any:
    return tensor.to(STORED[element_of(tensor.dtype)]).contiguous().numpy()


def _holds_tensors(value: object) -> bool:
    """False for the lists of numbers that a tokenizer gives without `return_tensors`."""
    return isinstance(value, tuple | list) and any(
        isinstance(part, Tensor | np.ndarray | Mapping) or _holds_tensors(part) for part in value
    )


def flatten(inputs: Any, outer: Place = ()) -> dict[Place, Any]:
    if not isinstance(inputs, Mapping) and not _holds_tensors(inputs):
        return {outer or (0,): inputs}
    items = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs)
    return {place: x for key, part in items for place, x in flatten(part, (*outer, key)).items()}


def nest(leaves: Mapping[Place, Any]) -> Any:
    """Undoes `flatten`, into dicts and tuples."""
    if () in leaves:
        return leaves[()]
    parts = {
        key: nest({place[1:]: x for place, x in leaves.items() if place[0] == key})
        for key in dict.fromkeys(place[0] for place in leaves)
    }
    return tuple(parts.values()) if 0 in parts else parts


def name_of(place: Place, parameters: Sequence[str]) -> str:
    """An input's name as `forward` would write it, given the names of its positional parameters."""
    first, *inner = place
    if isinstance(first, int):
        first = parameters[first] if first < len(parameters) else f"input{first}"
    return first + "".join(f"[{key}]" for key in inner)


def first_marked(marks: Tensor, values: Tensor) -> tuple[int, Any] | None:
    """The sample and the value of the first element that `marks` sets. Samples lie along axis 0."""
    if not marks.any():
        return None
    place = tuple(marks.nonzero()[0].tolist())
    return place[0], values[place].item()


def check_values(tensor: Tensor, name: str, *, may_be_mask: bool = False) -> None:
    """Refuses NaN, and infinities unless the tensor may be a mask."""
    values = as_array(tensor)
    if np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        return
    if bad := first_marked(tensor.isnan() if may_be_mask else ~tensor.isfinite(), tensor):
        raise ValueError(f"sample {bad[0]} has {'NaN' if np.isnan(bad[1]) else bad[1]} in {name}")


def _kind(tensor: Tensor) -> object:
    return "integers" if tensor.dtype in (torch.int32, torch.int64) else tensor.dtype


@dataclass(frozen=True)
class Signature:
    """What a model takes."""

    parameters: Sequence[str]  # Of `forward`.
    names: Sequence[str]
    kinds: Sequence[object]
    shapes: Sequence[tuple[int, ...]]  # Of one sample.

    @staticmethod
    def of(parameters: Sequence[str], example: Mapping[Place, Tensor]) -> "Signature":
        return Signature(
            parameters,
            [name_of(place, parameters) for place in example],
            [_kind(x) for x in example.values()],
            [tuple(x.shape[1:]) for x in example.values()],
        )

    def _in_order(self, inputs: Inputs) -> list[Any]:
        given = {name_of(place, self.parameters): x for place, x in flatten(inputs).items()}
        if given.keys() == set(self.names):
            return [given[name] for name in self.names]
        if isinstance(inputs, Mapping):
            raise ValueError(
                f"the model takes {', '.join(self.names)}, but was given {', '.join(given)}"
            )
        if len(given) != len(self.names):
            raise ValueError(
                f"the model takes {', '.join(self.names)}, but was given {len(given)} inputs"
            )
        return list(given.values())

    def check(self, inputs: Inputs, *, any_length: bool) -> list[Tensor]:
        given = self._in_order(inputs)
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
            check_values(x, title, may_be_mask=len(tensors) > 1)
        return tensors


@dataclass(frozen=True)
class Output:
    """The shape of a model's result at a batch of one, and the axis that grows with the batch."""

    shape: tuple[int, ...]
    axis: int
    varying: tuple[int, ...] = field(default=(), compare=False)  # Axes that follow a length.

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
