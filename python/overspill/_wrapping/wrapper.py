"""The module that `wrap` returns."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache, wraps
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import nn

from .._options import Precision, Resources, Strategy, count
from .._ranks.team import team_for
from .._torch_internals import StaysOnHost, dtype_asked
from .calls import Calls

Model = TypeVar("Model", bound=nn.Module)


class _Forward:
    """The wrapper's `forward`, with the model's signature. Libraries may replace it by their own.

    A plain method would be hidden by a `forward` among the attributes that the two share.
    """

    def __init__(self, original: Callable[..., Any]) -> None:
        @wraps(original)
        def forward(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
            return wrapper._overspill_calls.run(args, kwargs)

        self._function = torch.compiler.disable(forward)

    def __get__(self, wrapper: Any, _kind: type) -> Any:
        if wrapper is None:
            return self._function
        return wrapper._overspill_forward or MethodType(self._function, wrapper)

    def __set__(self, wrapper: Any, replacement: Callable[..., Any]) -> None:
        object.__setattr__(wrapper, "_overspill_forward", replacement)


class _Wrapper(StaysOnHost):
    """Comes before the model's class in the wrapper's. The two objects have one `__dict__`."""

    __slots__ = ()
    _overspill_calls: Calls

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Code that makes another of a module's class, as slicing does, gets a plain one."""
        return cls.__bases__[1](*args, **kwargs)

    @property
    def plan(self) -> dict[str, Any] | None:
        """The keys of `overspill plan --json`, for the last training call. None before any call."""
        calls = self._overspill_calls
        return calls.model.plan if hasattr(calls.model, "plan") else calls.plan

    def __getattr__(self, name: str) -> Any:
        """Scripts for DistributedDataParallel reach their model as `module`."""
        try:
            return super().__getattr__(name)  # type: ignore[misc]  # The model's class has it.
        except AttributeError:
            if name == "module" and self._overspill_calls.resources.distributed:
                return self._overspill_calls.model
            raise

    def no_sync(self) -> AbstractContextManager[None]:
        """The backward passes of calls in this block leave their gradients on their own rank."""
        return self._overspill_calls.averaging.paused()

    def to(self, *args: Any, **kwargs: Any) -> Any:
        if dtype := dtype_asked(*args, **kwargs):
            self._overspill_calls.model.to(dtype)
        return self

    def cuda(self, *_args: Any, **_kwargs: Any) -> Any:
        return self

    def __reduce_ex__(self, _protocol: Any) -> Any:
        calls = self._overspill_calls
        return wrapper_of, (calls.model, calls.resources, calls.seed)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        calls = self._overspill_calls
        return wrapper_of(copy.deepcopy(calls.model, memo), calls.resources, calls.seed)


@cache
def _class_for(kind: type[nn.Module]) -> type:
    members = {
        "__slots__": ("_overspill_calls", "_overspill_forward"),
        "__module__": kind.__module__,
        "forward": _Forward(kind.forward),
    }
    return type(kind.__name__, (_Wrapper, kind), members)


def wrapper_of(model: Model, resources: Resources, seed: int | None) -> Model:
    """Pickles of a wrapper name this function, so it keeps its name and its arguments."""
    kind: Any = type(model)
    wrapper: Model = object.__new__(_class_for(kind))
    object.__setattr__(wrapper, "__dict__", vars(model))
    object.__setattr__(wrapper, "_overspill_calls", Calls(model, resources, seed))
    object.__setattr__(wrapper, "_overspill_forward", None)
    return wrapper


def unwrapped(model: nn.Module) -> nn.Module:
    return model._overspill_calls.model if isinstance(model, _Wrapper) else model


def wrap(
    model: Model,
    example_inputs: Any = None,
    *,
    device: str | torch.device = "auto",
    device_memory: int | str | None = None,
    host_memory: int | str | None = None,
    tile: int | None = None,
    slabs: int | None = None,
    strategy: Strategy = "auto",
    precision: Precision | None = None,
    deterministic: bool = True,
    fallback: bool = True,
    seed: int | None = None,
    measure: bool = True,
    distributed: bool = False,
) -> Model:
    """Makes a model's forward and backward passes run within a budget of device memory.

    The result has the model's class, attributes, parameters and buffers. The weights stay on the
    host, where any loss, optimiser or checkpoint works on them. docs/wrap.md has the limits.

    Args:
        example_inputs: A tensor, a tuple of arguments or a dict of keywords, to check and plan now.
            Without it, that happens at the first call.
        device: "auto", "cpu", "cuda" or "cuda:N".
        device_memory: Bytes, or a size such as "3GiB". By default what is free, less a reserve.
        tile: Samples a tile. It changes rounding only, and by default is chosen.
        slabs: Cuts each sample into so many. By default, only if one does not fit.
        precision: "fp32", "tf32", "fp16" or "bf16". By default it follows `torch.autocast`.
        seed: For dropout, which by default follows `torch.manual_seed`.
        deterministic: If False, a card may convolve with faster kernels, whose bits vary.
        fallback: If False, an operator that has no kernel is refused, and not run in PyTorch.
        measure: Whether a model that does not fit has its kernels timed before it is scheduled.
        distributed: Trains with the other ranks of torch.distributed, as docs/ranks.md describes.

    Raises:
        UnsupportedModelError: Training would not be what PyTorch does.
        BudgetError: A budget is too small.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.parallel.DistributedDataParallel | torch.jit.ScriptModule):
        raise TypeError(
            f"a {type(model).__name__} cannot be wrapped; pass the plain module"
            + isinstance(model, nn.parallel.DistributedDataParallel) * ", with distributed=True"
        )
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise ValueError(f"{name} has no values yet; load the model's weights, or run it once")
    resources = Resources(
        device,
        device_memory,
        host_memory,
        tile,
        strategy,
        precision,
        measure,
        deterministic,
        fallback,
        slabs,
        distributed,
    )
    seed = None if seed is None else count("seed", seed, 0)
    resources.options()  # A bad option is refused before any rank waits for this one.
    team_for(distributed=distributed).start_from_first_rank(model, {"precision": precision})
    wrapper: Any = wrapper_of(unwrapped(model), resources, seed)
    model.cpu()
    if isinstance(example_inputs, Mapping):
        wrapper._overspill_calls.rehearse((), dict(example_inputs))
    elif example_inputs is not None:
        args = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
        wrapper._overspill_calls.rehearse(tuple(args), {})
    return wrapper  # type: ignore[no-any-return]
