"""Finds the shapes of a call's results, and which of its operands they are views of."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from .._errors import UnsupportedModelError
from .._torch_internals import tree_map_only
from .operators import traits_of
from .places import describe_failure
from .recording import Geometry, map_arguments, with_operands

_MOST_REMEMBERED = 1 << 15


class NeedsValuesError(Exception):
    """A call's result, or its shape, cannot be known without its operands' values."""


class Result(NamedTuple):
    geometry: Geometry
    view_of: int | None  # An operand's place.
    is_operand: bool  # It is that very tensor.


# The results, and the type of their container: None for a lone tensor.
Outcome = tuple[list[Result], type | None]

_known: dict[object, Outcome] = {}


def made_up(like: Tensor, generator: torch.Generator) -> Tensor:
    """Values that most operators take: zeros for indices, and otherwise between 0.1 and 0.9."""
    numbers = 0.1 + 0.8 * torch.rand(like.shape, generator=generator)
    return (numbers > 0.5 if like.dtype == torch.bool else numbers).to(like.dtype)


def shapes_by_running(function: Callable[[list[Tensor]], Any], operands: list[Tensor]) -> Any:
    """For code that cannot run without data."""
    generator, shapes = torch.Generator().manual_seed(0), set()
    for _ in range(2):
        with torch.no_grad(), torch.random.fork_rng([]):
            try:
                results = function([made_up(one, generator) for one in operands])
            except Exception as failure:
                raise UnsupportedModelError(
                    "Overspill finds the shapes that a custom operator gives by running it on "
                    f"made-up data, and on that it raises {describe_failure(failure)}"
                ) from failure
        results = tree_map_only(Tensor, lambda x: torch.empty_like(x, device="meta"), results)
        shapes.add(repr(results))
    if len(shapes) > 1:
        raise NeedsValuesError
    return results


def _lacks_shape_rule(op: Any, failure: BaseException | None) -> bool:
    is_missing = isinstance(failure, NotImplementedError) or "no fake impl" in str(failure)
    return op.namespace != "aten" and is_missing


def _without_data(op: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if traits_of(op).name in ("gru", "lstm"):  # PyTorch would unroll them, which is slow.
        x, starts = args[0], args[1] if isinstance(args[1], list) else [args[1]]
        width = starts[0].shape[2] * (2 if args[-2] else 1)
        return x.new_empty(*x.shape[:2], width), *(one.new_empty(one.shape) for one in starts)
    if traits_of(op).name == "batch_norm" and args[0].numel() == args[0].shape[1]:
        return torch.empty_like(args[0])  # PyTorch would divide by zero, but other ranks have more.
    try:
        return op(*args, **kwargs)
    except NotImplementedError as failure:
        raise NeedsValuesError from failure
    except RuntimeError as failure:
        if "meta" in str(failure).lower() or torch.Tag.dynamic_output_shape in op.tags:
            raise NeedsValuesError from failure
        raise


def _infer(op: Any, arguments: Any, geometries: Sequence[Geometry]) -> Outcome:
    operands = [geometry.without_data() for geometry in geometries]
    args, kwargs = map_arguments(
        lambda x: torch.device("meta") if isinstance(x, torch.device) else x,
        with_operands(arguments, operands),
    )
    if not operands:
        kwargs["device"] = torch.device("meta")

    def run(tensors: list[Tensor]) -> Any:
        real_args, real_kwargs = with_operands(arguments, tensors)
        return op(*real_args, **real_kwargs)

    try:
        found = _without_data(op, args, kwargs)
    except (NeedsValuesError, RuntimeError) as failure:
        if not _lacks_shape_rule(op, failure.__cause__ or failure):
            raise
        found = shapes_by_running(run, operands)
    tensors = found if isinstance(found, list | tuple) else [] if found is None else [found]
    if not all(isinstance(one, Tensor) for one in tensors):
        raise NeedsValuesError
    storages = [StorageWeakRef(one.untyped_storage()) for one in operands]

    def describe(tensor: Tensor) -> Result:
        storage = StorageWeakRef(tensor.untyped_storage())
        place = storages.index(storage) if storage in storages else None
        return Result(Geometry.of(tensor), place, place is not None and tensor is operands[place])

    return list(map(describe, tensors)), None if isinstance(found, Tensor) else type(found)


def outcome_of(op: Any, arguments: Any, text: str, geometries: Sequence[Geometry]) -> Outcome:
    """Raises what PyTorch raises for operands that do not fit. `text` is the arguments' own."""
    key = (op, text, torch.get_default_dtype(), *geometries)
    if (outcome := _known.get(key)) is None:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        outcome = _known[key] = _infer(op, arguments, geometries)
    return outcome
