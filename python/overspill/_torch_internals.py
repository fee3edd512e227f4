"""Every private PyTorch name that the package uses.

A new release of PyTorch may break these, so each says why no public name would do.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch.utils import _python_dispatch, _pytree, checkpoint

from ._threads import patched

# Only this module knows the containers that libraries register, such as transformers' outputs.
tree_leaves, tree_map, tree_map_only = _pytree.tree_leaves, _pytree.tree_map, _pytree.tree_map_only
# A dispatch mode is the only way to see each operator that a model calls.
TorchDispatchMode = _python_dispatch.TorchDispatchMode
# The kind of a traced node's target, and the rules that write one operator with simpler ones.
OpOverload = torch._ops.OpOverload
DECOMPOSITIONS = decomposition_table
# Lets a subclass's methods behave as a plain tensor's.
NO_TORCH_FUNCTION = torch._C._disabled_torch_function_impl
# These layers have no public base class.
BatchNorm, Dropout = nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd
Convolution = nn.modules.conv._ConvNd
# What `pack_padded_sequence` calls, and so the only name for it that a function mode sees.
PACK_SEQUENCE = torch._pack_padded_sequence
# The operators behind `item()`, and behind the check that `Module.to` makes of each parameter.
READ_NUMBER, MAY_SWAP_DATA = "_local_scalar_dense", "_has_compatible_shallow_copy_type"
# The child in which `torch.compile` keeps a model, and the method in which a module runs its hooks.
COMPILED_CHILD, MODULE_CALL = "_orig_mod", "_call_impl"
# Hooks cannot be listed publicly, and the handles that remove them do not survive a copy.
CALL_HOOKS, READ_HOOKS = "_forward_pre_hooks", "_state_dict_pre_hooks"
LOAD_HOOKS, OPTIMIZER_HOOKS = "_load_state_dict_post_hooks", "_optimizer_state_dict_pre_hooks"


def schema_of(op: Any) -> Any:
    """Only the schema has an operator's argument names, its defaults and what it writes to."""
    return getattr(op, "_schema", None)


def without_autocast() -> Any:
    """Unlike `autocast(enabled=False)`, it lasts for just one call, and is not a model's region."""
    return torch._C._DisableAutocast()


def is_autocast_by(op: Any, device: str) -> bool:
    """Whether an operator is on one of autocast's lists, which are public only as documentation."""
    key = f"Autocast{device.upper()}"
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def region_of(context: torch.autocast) -> tuple[str, torch.dtype | None]:
    """An autocast context's device type, and its type of number unless it turns autocast off."""
    return context.device, context.fast_dtype if context._enabled else None


def version_of(value: object) -> int | None:
    """A tensor's count of in-place writes, which shows a change without comparing values."""
    return value._version if isinstance(value, Tensor) and not value.is_inference() else None


def mark_stepped(optimizer: torch.optim.Optimizer) -> None:
    """A scheduler warns unless this flag says that `optimizer.step()` has run."""
    optimizer._opt_called = True


def backward_hooks_of(owner: nn.Module | Tensor) -> list[Any]:
    """A recording leaves such hooks out, and nothing public lists them."""
    if isinstance(owner, Tensor):
        tables = [owner._backward_hooks, owner._post_accumulate_grad_hooks]
    else:
        common = nn.modules.module
        tables = [owner._backward_hooks, owner._backward_pre_hooks]
        tables += [common._global_backward_hooks, common._global_backward_pre_hooks]
    return [hook for table in tables if table for hook in table.values()]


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
    """nn.Transformer branches on a mask's values to pick a kernel, which cannot be recorded."""

    def as_told(_mask: Any, is_causal: bool | None = None, *_size: Any) -> bool:
        return is_causal is True

    return patched(nn.modules.transformer, "_detect_is_causal_mask", as_told)


def without_autograd() -> AbstractContextManager[Any]:
    """Unlike `no_grad`, it lets a dispatch mode see operators before autograd splits them up."""
    guard: AbstractContextManager[Any] = torch._C._AutoDispatchBelowADInplaceOrView()
    return guard


@contextmanager
def outside_modes() -> Iterator[None]:
    """Computes for real while a model is recorded. Modes can be left only by private names."""
    with _python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def make_without_data(
    kind: type, shape: Any, strides: Any, offset: int, dtype: torch.dtype, requires_grad: bool
) -> Any:
    """A meta tensor would show its device to the model, which would then make others there."""
    made = Tensor._make_wrapper_subclass(
        kind, shape, strides, offset, dtype=dtype, device="cpu", requires_grad=requires_grad
    )
    torch._C._set_throw_on_mutable_data_ptr(made)  # Or a C++ extension would follow a null pointer.
    return made


def exchange(one: Tensor, other: Tensor) -> None:
    """`torch.utils.swap_tensors`, without its refusal of tensors that are weakly referred to."""
    torch._C._swap_tensor_impl(one, other)
    one.__class__, other.__class__ = other.__class__, one.__class__


def dtype_asked(*args: Any, **kwargs: Any) -> torch.dtype | None:
    """The type among the arguments of `Module.to`, which has several forms."""
    dtype: torch.dtype | None = torch._C._nn._parse_to(*args, **kwargs)[1]
    return dtype


def keeps_graph() -> bool:
    """Whether the backward pass that is running was given `retain_graph`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def active_modes() -> list[Any]:
    return list(_python_dispatch._get_current_dispatch_mode_stack())


def hook_table_of(tensor: Tensor) -> dict[int, Any]:
    """Where the tensor's hooks will be kept. The table outlives the tensor, as its hooks do."""
    tensor.register_hook(lambda _: None).remove()
    table: dict[int, Any] = tensor._backward_hooks
    return table


def function_of(context: object) -> Any:
    """The custom autograd.Function of a context, which has no public link to it. Otherwise None."""
    return getattr(context, "_forward_cls", None)


def may_be_in_function() -> bool:
    """A custom autograd.Function turns off forward-mode autograd too, which `no_grad` does not."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


class StaysOnHost:
    """For a module that one around it moves, which it does through this method alone."""

    __slots__ = ()

    def _apply(self, convert: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        return super()._apply(lambda x: convert(x).cpu(), *args, **kwargs)  # type: ignore[misc]


def will_run(node: Any) -> bool:
    """Whether the backward pass that is running needs an autograd node, or its gradient."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # PyTorch does not say for a leaf that `autograd.grad` asks for.
        return True


def after_this_backward(action: Callable[[], None]) -> None:
    """Only from inside a backward pass. It runs when that has left all its gradients."""
    torch.autograd.Variable._execution_engine.queue_callback(action)


def number_of_this_backward() -> int:
    return int(torch._C._current_graph_task_id())


def norms_taking_one_value() -> AbstractContextManager[None]:
    """For a batch of which other ranks have more."""
    return patched(nn.functional, "_verify_batch_size", lambda _size: None)


def default_group_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def default_group_timeout() -> timedelta:
    group = torch.distributed.distributed_c10d._get_default_group()
    timeout: timedelta = group._get_backend(group._device_types[0]).options._timeout
    return timeout
