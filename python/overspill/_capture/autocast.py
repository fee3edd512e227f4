"""Follows autocast while a model is recorded.

PyTorch's own casts are kept out of the recording, since the runtime places its own. The model still
sees the types that autocast would give its tensors.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from .._threads import patched
from .._torch_internals import is_autocast_by, region_of
from .operators import traits_of

NARROW = (torch.float16, torch.bfloat16)

_PRODUCTS = {"addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "einsum", "linear", "matmul"}
_PRODUCTS |= {"linalg_multi_dot", "linalg_vecdot", "mm", "mv", "prelu", "gru_cell", "lstm_cell"}
_PRODUCTS |= {"gru", "lstm", "scaled_dot_product_attention"}
# Autocast gives these the widest type among their operands.
_PROMOTING = {"addcdiv", "addcmul", "atan2", "bilinear", "cat", "cross", "dot", "grid_sampler"}
_PROMOTING |= {"index_copy", "index_put", "scatter_add", "stack", "tensordot", "vdot"}


class Region(NamedTuple):
    device: str
    dtype: torch.dtype | None  # None where autocast is off.


class Casting(NamedTuple):
    """What autocast means for one call."""

    narrow: torch.dtype | None = None  # The type that it asks for.
    operands: torch.dtype | None = None  # What it converts the floats among the operands to.
    is_off: bool = False  # The model itself has turned it off.


def enclosing_region() -> Region | None:
    device = next(filter(torch.is_autocast_enabled, ("cuda", "cpu")), None)
    return Region(device, torch.get_autocast_dtype(device)) if device else None


def converted(dtype: torch.dtype, to: torch.dtype | None) -> torch.dtype:
    return to if to and dtype in (*NARROW, torch.float32) else dtype


@cache
def _operand_type(op: Any, region: Region, has_floats: bool) -> torch.dtype | None:
    traits = traits_of(op)
    if traits.writes:
        return None
    if traits.name in _PRODUCTS or traits.name.startswith("conv"):
        return region.dtype
    if not is_autocast_by(op, region.device) or (traits.name in _PROMOTING and not has_floats):
        return None
    return torch.float32


class Regions:
    """The autocast contexts that a model enters. The innermost counts, whatever device it names.

    Unless it `follows` them, the model sees 32 bits, and only those that turn autocast off matter.
    """

    def __init__(self, *, follows: bool) -> None:
        self.follows = follows
        self._enclosing = enclosing_region() if follows else None
        self._entered: list[Region] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        thread, enter, leave = (
            threading.get_ident(),
            torch.autocast.__enter__,
            torch.autocast.__exit__,
        )

        def entering(context: torch.autocast) -> Any:
            if threading.get_ident() == thread:
                self._entered.append(Region(*region_of(context)))
            return enter(context)

        def leaving(context: torch.autocast, *failure: Any) -> Any:
            if threading.get_ident() == thread:
                self._entered.pop()
            return leave(context, *failure)

        with ExitStack() as stack:
            for device in () if self.follows else ("cpu", "cuda"):
                stack.enter_context(torch.autocast(device, enabled=False))
            stack.enter_context(patched(torch.autocast, "__enter__", entering))
            stack.enter_context(patched(torch.autocast, "__exit__", leaving))
            yield

    def casting(self, op: Any, dtypes: list[torch.dtype]) -> Casting:
        """For a call that is made now, on operands of these types."""
        region = self._entered[-1] if self._entered else self._enclosing
        if region and region.dtype not in NARROW:
            return Casting(is_off=True)
        if not region or not self.follows:
            return Casting()
        return Casting(region.dtype, _operand_type(op, region, torch.float32 in dtypes))
