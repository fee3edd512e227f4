"""A private copy of the user's model, which can be traced and tried without changing theirs."""

import copy
import inspect
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ._batches import Place, nest
from ._errors import UnsupportedModelError
from ._habits import allowing_habits

Modes = tuple[bool, ...]  # Whether each module is in training mode.


def describe_module(name: str, kind: str) -> str:
    return f"{name or 'the model'} ({kind})"


class _Unwrapped(nn.Module):
    """Takes the place of DataParallel or torch.compile, and keeps the name that they add."""

    def __init__(self, name: str, inner: nn.Module) -> None:
        super().__init__()
        self.add_module(name, inner)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return next(self.children())(*args, **kwargs)


def _wrapped_name(module: nn.Module) -> str | None:
    if isinstance(module, nn.DataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in module._modules else None


def _refuse_what_no_trace_shows(model: nn.Module) -> None:
    for name, module in model.named_modules():
        problem = None
        if isinstance(module, nn.parallel.DistributedDataParallel | torch.jit.ScriptModule):
            problem = "cannot be imported; pass the plain module"
        elif isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            problem = "has a max_norm, which is not supported"
        elif isinstance(module, nn.modules.batchnorm._BatchNorm) and module.momentum is None:
            problem = "has a momentum of None, which is not supported"
        elif any(
            one._backward_hooks or one._post_accumulate_grad_hooks
            for one in module.parameters(recurse=False)
        ):
            problem = "has a hook on a parameter's gradient, which would not run"
        if problem:
            raise UnsupportedModelError(f"{describe_module(name, type(module).__name__)} {problem}")


def _copy_structure(model: nn.Module, trained: Mapping[int, int]) -> nn.Module:
    """On the CPU and in 32 bits. Parameters that are so already share their memory."""

    def plain(tensor: Tensor) -> Tensor:
        tensor = tensor.detach().cpu()
        return tensor.float() if tensor.is_floating_point() else tensor

    _refuse_what_no_trace_shows(model)
    memo: dict[int, Any] = {}
    for module in model.modules():
        for tensor in [*vars(module).values(), *module.buffers(recurse=False)]:
            if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor):
                memo[id(tensor)] = plain(tensor).clone()
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise ValueError(f"{name} has no values yet; load the model's weights, or run it once")
        memo[id(parameter)] = nn.Parameter(plain(parameter), id(parameter) in trained)
    for module in reversed(list(model.modules())):
        if (name := _wrapped_name(module)) is not None:
            memo[id(module)] = _Unwrapped(name, copy.deepcopy(module._modules[name], memo))
    return copy.deepcopy(model, memo)


class Subject(nn.Module):
    """Takes the inputs as a flat list, and returns the model's first tensor."""

    def __init__(
        self, original: nn.Module, trained: Mapping[int, int], places: Sequence[Place]
    ) -> None:
        """`trained` gives the group of each parameter that is to be trained, by its id."""
        super().__init__()
        self.model = _copy_structure(original, trained)
        self.places = list(places)
        self.output_counts: set[int] = set()  # Of floats, in the calls so far.
        inner = original
        while (name := _wrapped_name(inner)) is not None:
            inner = inner._modules[name]
        parameters = inspect.signature(inner.forward).parameters.values()
        self.positional = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]

    def forward(self, *inputs: Tensor) -> Tensor:
        given = nest(dict(zip(self.places, inputs, strict=True)))
        with allowing_habits(self.model):
            result = self.model(**given) if isinstance(given, dict) else self.model(*given)
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if not tensors:
            raise UnsupportedModelError(
                f"the model returns a {type(result).__name__}, not a tensor"
            )
        if not torch.compiler.is_exporting():
            self.output_counts.add(sum(x.is_floating_point() for x in tensors))
        return tensors[0]

    def set_modes(self, modes: Modes | None) -> None:
        """Or with None, as `eval()` does."""
        if modes is None:
            self.model.eval()
            return
        for module, training in zip(self.model.modules(), modes, strict=True):
            module.training = training

    def blame(self, failure: BaseException) -> str:
        """Says in which module a run failed, and how."""
        names = {id(module): name for name, module in self.model.named_modules()}
        culprit = self.model
        for frame, _ in traceback.walk_tb(failure.__traceback__):
            if id(frame.f_locals.get("self")) in names:
                culprit = frame.f_locals["self"]
        cause = str(failure).strip().partition("\n")[0]
        place = describe_module(names[id(culprit)], type(culprit).__name__)
        return f"{place} raises {type(failure).__name__}: {cause}"
