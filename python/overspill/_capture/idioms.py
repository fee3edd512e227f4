"""Makes common idioms run on the CPU and be recorded, without changing what they compute."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

from .._threads import patched
from .._torch_internals import BatchNorm, trusting_is_causal, without_autocast
from .own_operators import BATCH_NORM


class _OnCpu(TorchFunctionMode):
    """Runs code that names a CUDA device, as DGCNN's does, on the CPU, and without autocast."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.cuda:
            return args[0]
        if function is Tensor.to:
            args = ["cpu" if isinstance(arg, str | torch.device) else arg for arg in args]
        kwargs = kwargs or {}
        with without_autocast():
            return function(
                *args, **(kwargs | {"device": "cpu"} if kwargs.get("device") else kwargs)
            )


def _run_unwrapped(function: Callable[..., Any], _keeps_random_state: bool, *args: Any) -> Any:
    """Replaces a reentrant checkpoint, since the planner decides what to recompute."""
    return function(*args)


def _run_on_one_device(parallel: nn.DataParallel, *args: Any, **kwargs: Any) -> Any:
    return parallel.module(*args, **kwargs)


_USUAL_NORM = BatchNorm.forward


def _run_norm(self: Any, x: Tensor) -> Any:
    """For a momentum of None, PyTorch would read the count of batches in Python."""
    if not (self.training and averages_all_batches(self)):
        return _USUAL_NORM(self, x)
    state = self.weight, self.bias, self.running_mean, self.running_var
    return BATCH_NORM(
        x, *state, True, self.num_batches_tracked.add_(1).reciprocal(), self.eps, False
    )


def averages_all_batches(module: nn.Module) -> bool:
    return isinstance(module, BatchNorm) and module.momentum is None and module.track_running_stats


@contextmanager
def allowing_idioms(*, tracing: bool) -> Iterator[None]:
    with ExitStack() as patches:
        patches.enter_context(patched(CheckpointFunction, "apply", _run_unwrapped, static=True))
        patches.enter_context(patched(nn.DataParallel, "forward", _run_on_one_device))
        if tracing:
            patches.enter_context(trusting_is_causal())
            patches.enter_context(patched(BatchNorm, "forward", _run_norm))
            patches.enter_context(
                patched(torch.backends.mha, "get_fastpath_enabled", lambda: False)
            )
            # Libraries ask these before they take a short cut that depends on a tensor's values.
            for question in ("is_compiling", "is_exporting"):
                patches.enter_context(patched(torch.compiler, question, lambda: True))
        with _OnCpu():
            yield
