"""Lets common ways of writing a model through a trace, where each means the same as before."""

import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from .._errors import UnsupportedModelError
from .._threads import patched


class _OnCpu(TorchFunctionMode):
    """Keeps code that names a card, as DGCNN's own does, with the rest of the copy."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch._pack_padded_sequence:
            raise UnsupportedModelError(
                "packed sequences are not supported; pad them, and mask the results"
            )
        if function is Tensor.cuda:
            return args[0]
        if function is Tensor.to:
            args = ["cpu" if isinstance(arg, str | torch.device) else arg for arg in args]
        kwargs = kwargs or {}
        return function(*args, **(kwargs | {"device": "cpu"} if kwargs.get("device") else kwargs))


def _length(sized: Any) -> Any:
    """Python's own `len` makes a plain number of the batch's size, which fixes it in a trace."""
    return sized.shape[0] if isinstance(sized, Tensor) and sized.dim() else len(sized)


def _run_unwrapped(function: Callable[..., Any], _keeps_random_state: bool, *args: Any) -> Any:
    """For a reentrant checkpoint. What is recomputed is for the planner to say."""
    return function(*args)


def _causal_as_told(_mask: Any, is_causal: bool | None = None, *_size: Any) -> bool:
    """PyTorch would branch on the mask's values, only to find a hint for its kernels."""
    return is_causal is True


def _sources_of(model: nn.Module) -> Iterator[ModuleType]:
    """The files of its layers, and all the user's own, unless they have a `len` of their own."""
    layers = {module.forward.__module__ for module in model.modules()}
    installed = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    for name, source in list(sys.modules.items()):
        if type(source) is not ModuleType or name.startswith(("torch.", "overspill.")):
            continue
        file = vars(source).get("__file__")
        own = name == "__main__" or (file and not file.startswith(installed))
        if (own or name in layers) and "len" not in vars(source):
            yield source


@contextmanager
def allowing_idioms(model: nn.Module) -> Iterator[None]:
    with ExitStack() as patches:
        patches.enter_context(patched(CheckpointFunction, "apply", _run_unwrapped, static=True))
        if torch.compiler.is_exporting():
            patches.enter_context(
                patched(nn.modules.transformer, "_detect_is_causal_mask", _causal_as_told)
            )
            for source in _sources_of(model):
                patches.enter_context(patch.object(source, "len", _length, create=True))
        with _OnCpu():
            yield
