"""A private copy of the user's model, which can be traced and tried without changing theirs."""

import copy
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ._errors import UnsupportedModelError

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


class _OnCpu(TorchFunctionMode):
    """Keeps code that names a card, as DGCNN's own does, with the rest of the copy."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.cuda:
            return args[0]
        if function is Tensor.to:
            args = ["cpu" if isinstance(arg, str | torch.device) else arg for arg in args]
        kwargs = kwargs or {}
        return function(*args, **(kwargs | {"device": "cpu"} if kwargs.get("device") else kwargs))


def _wrapped_name(module: nn.Module) -> str | None:
    if isinstance(module, nn.DataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in module._modules else None


def _copy_structure(model: nn.Module, trained: Mapping[int, int]) -> nn.Module:
    """On the CPU and in 32 bits. Parameters that are so already share their memory."""

    def plain(tensor: Tensor) -> Tensor:
        tensor = tensor.detach().cpu()
        return tensor.float() if tensor.is_floating_point() else tensor

    memo: dict[int, Any] = {}
    for module in model.modules():
        if isinstance(module, nn.parallel.DistributedDataParallel | torch.jit.ScriptModule):
            raise UnsupportedModelError(
                f"a {type(module).__name__} cannot be imported; pass the plain module"
            )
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
        self, original: nn.Module, trained: Mapping[int, int], count: int, keywords: Sequence[str]
    ) -> None:
        """`trained` gives the group of each parameter that is to be trained, by its id."""
        super().__init__()
        self.model = _copy_structure(original, trained)
        self.keywords = list(keywords)
        inner = original
        while (name := _wrapped_name(inner)) is not None:
            inner = inner._modules[name]
        parameters = inspect.signature(inner.forward).parameters.values()
        names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
        names += [f"input{place}" for place in range(len(names), count)]
        self.input_names = self.keywords or names[:count]

    def forward(self, *inputs: Tensor) -> Tensor:
        with _OnCpu():
            if self.keywords:
                result = self.model(**dict(zip(self.keywords, inputs, strict=True)))
            else:
                result = self.model(*inputs)
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                return leaf
        raise UnsupportedModelError(f"the model returns a {type(result).__name__}, not a tensor")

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
