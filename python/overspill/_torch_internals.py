"""Every private PyTorch name that the package uses, and every builtin that it replaces.

A new release of PyTorch may break these, so each says why no public name would do.
"""

import builtins
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch._export import non_strict_utils
from torch.export import _trace
from torch.fx._symbolic_trace import _Patcher
from torch.utils import _python_dispatch, _pytree, checkpoint

from ._threads import Owner, patched

# Only this module knows the containers that libraries register, such as transformers' outputs.
tree_leaves, tree_map, tree_map_only = _pytree.tree_leaves, _pytree.tree_map, _pytree.tree_map_only
# A dispatch mode is the only way to see the operators that draw random numbers.
TorchDispatchMode = _python_dispatch.TorchDispatchMode
# The kinds of a traced node's target, and the rules that write one operator with simpler ones.
OpOverload, HigherOrderOperator = torch._ops.OpOverload, torch._ops.HigherOrderOperator
DECOMPOSITIONS = decomposition_table
# These layers have no public base class.
BatchNorm, Dropout = nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd
Convolution = nn.modules.conv._ConvNd
# What `pack_padded_sequence` calls, and so the only name for it that a function mode sees.
PACK_SEQUENCE = torch._pack_padded_sequence
# The child in which `torch.compile` keeps a model, and the method in which a module runs its hooks.
COMPILED_CHILD, MODULE_CALL = "_orig_mod", "_call_impl"
# Hooks cannot be listed publicly, and the handles that remove them do not survive a copy.
CALL_HOOKS, READ_HOOKS = "_forward_pre_hooks", "_state_dict_pre_hooks"
LOAD_HOOKS, OPTIMIZER_HOOKS = "_load_state_dict_post_hooks", "_optimizer_state_dict_pre_hooks"


def schema_of(op: Any) -> Any:
    """Only the schema has an operator's argument names, its defaults and what it writes to."""
    return getattr(op, "_schema", None)


def version_of(value: object) -> int | None:
    """A tensor's count of in-place writes, which shows a change without comparing values."""
    return value._version if isinstance(value, Tensor) and not value.is_inference() else None


def function_of(backward_node: Any) -> Any:
    """The custom autograd.Function behind a `grad_fn`, which has no public link to it."""
    return backward_node._forward_cls


def mark_stepped(optimizer: torch.optim.Optimizer) -> None:
    """A scheduler warns unless this flag says that `optimizer.step()` has run."""
    optimizer._opt_called = True


def has_backward_hooks(owner: nn.Module | Tensor) -> bool:
    """Export drops such hooks silently, and nothing public lists them."""
    more = (
        owner._post_accumulate_grad_hooks if torch.is_tensor(owner) else owner._backward_pre_hooks
    )
    return bool(owner._backward_hooks or more)


def without_backward_hooks(module: nn.Module) -> AbstractContextManager[Any]:
    return patch.multiple(module, _backward_hooks={}, _backward_pre_hooks={})


def preserving_draws(preserves: Callable[[], object]) -> AbstractContextManager[None]:
    """Asks `preserves` whether to override each checkpoint's `preserve_rng_state=False`.

    Models import the public `checkpoint` by name, so a patch of that would not reach them.
    """
    name = "_checkpoint_without_reentrant_generator"
    name += "_impl" * hasattr(checkpoint, name + "_impl")
    usual = getattr(checkpoint, name)

    def start(function: Any, *args: Any, **kwargs: Any) -> Any:
        if name.endswith("_impl"):
            kwargs["preserve_rng_state"] = kwargs["preserve_rng_state"] or bool(preserves())
            return usual(function, *args, **kwargs)
        return usual(function, args[0] or bool(preserves()), *args[1:], **kwargs)

    return patched(checkpoint, name, start)


def trusting_is_causal() -> AbstractContextManager[None]:
    """nn.Transformer branches on a mask's values to pick a kernel, which export cannot trace."""

    def as_told(_mask: Any, is_causal: bool | None = None, *_size: Any) -> bool:
        return is_causal is True

    return patched(nn.modules.transformer, "_detect_is_causal_mask", as_told)


def symbolic_len(source: ModuleType) -> AbstractContextManager[Any]:
    """Replaces `len` in one file. Python's own returns an int, which would fix the batch size."""

    def length(sized: Any) -> Any:
        return sized.shape[0] if isinstance(sized, Tensor) and sized.dim() else len(sized)

    return patch.object(source, "len", length, create=True)


_override_builtins = _trace._override_builtin_ops


@contextmanager
def _override_builtins_here() -> Iterator[None]:
    """Export replaces `max`, `min` and `math.pow` in every thread. This does so in one."""
    spare = SimpleNamespace(max=max, min=min, pow=math.pow)
    with patch.multiple(non_strict_utils, builtins=spare, math=spare), _override_builtins():
        overrides = dict(vars(spare))
    with ExitStack() as patches:
        for name, function in overrides.items():
            patches.enter_context(patched(math if name == "pow" else builtins, name, function))
        yield


@contextmanager
def tracing_this_thread() -> Iterator[None]:
    """Export patches nn.Module itself, and would trace the calls that other threads make."""
    patch_method = _Patcher.patch_method

    def patch_here(patcher: Any, kind: type, name: str, function: Any, **options: Any) -> None:
        patch_method(patcher, kind, name, owner.choose(function, getattr(kind, name)), **options)

    with (
        Owner() as owner,
        patched(_Patcher, "patch_method", patch_here),
        patched(_trace, "_override_builtin_ops", _override_builtins_here),
    ):
        yield
