"""Makes common idioms traceable without changing what they compute."""

import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from .._errors import UnsupportedModelError
from .._threads import patched
from .._torch_internals import PACK_SEQUENCE, symbolic_len, trusting_is_causal


class _OnCpu(TorchFunctionMode):
    """Runs code that names a CUDA device, as DGCNN's does, on the CPU with the model's copy."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is PACK_SEQUENCE:
            raise UnsupportedModelError(
                "packed sequences are not supported; pad them, and mask the results"
            )
        if function is Tensor.cuda:
            return args[0]
        if function is Tensor.to:
            args = ["cpu" if isinstance(arg, str | torch.device) else arg for arg in args]
        kwargs = kwargs or {}
        return function(*args, **(kwargs | {"device": "cpu"} if kwargs.get("device") else kwargs))


def _run_unwrapped(function: Callable[..., Any], _keeps_random_state: bool, *args: Any) -> Any:
    """Replaces a reentrant checkpoint, since the planner decides what to recompute."""
    return function(*args)


def _sources_of(model: nn.Module) -> Iterator[ModuleType]:
    """The files that define the layers, and the user's files, unless they define `len`."""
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
            patches.enter_context(trusting_is_causal())
            for source in _sources_of(model):
                patches.enter_context(symbolic_len(source))
        with _OnCpu():
            yield
