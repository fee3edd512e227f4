"""A private copy of the user's model, which can be traced and tried without changing theirs."""

import copy
import inspect
import traceback
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from .. import _batches
from .._errors import UnsupportedModelError
from .._torch_internals import COMPILED_CHILD, BatchNorm, backward_hooks_of, tree_leaves
from .idioms import allowing_idioms, averages_all_batches
from .places import Place, Places, describe_failure

Modes = tuple[bool, ...]  # Whether each module is in training mode.
STATISTICS = ("running_mean", "running_var")  # How the names of a norm's buffers end.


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
    return COMPILED_CHILD if COMPILED_CHILD in dict(module.named_children()) else None


def _refuse_what_no_trace_shows(model: nn.Module) -> None:
    problems = []
    for name, module in model.named_modules():
        problem = None
        if isinstance(module, nn.parallel.DistributedDataParallel | torch.jit.ScriptModule):
            problem = "cannot be imported; pass the plain module"
        elif isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            problem = "has a max_norm, which is not supported"
        elif averages_all_batches(module) and type(module).forward is not BatchNorm.forward:
            problem = "has a momentum of None and a forward of its own, which is not supported"
        elif any(map(backward_hooks_of, module.parameters(recurse=False))):
            problem = "has a hook on a parameter's gradient, which would not run"
        if problem:
            problems.append(f"{Place(name, type(module).__name__)} {problem}")
    if problems:
        raise UnsupportedModelError("\n".join(problems))


def _copy_structure(model: nn.Module, trained: Mapping[int, int]) -> nn.Module:
    """A copy on the CPU in 32 bits. It shares the memory of parameters that need no conversion."""

    def plain(tensor: Tensor) -> Tensor:
        tensor = tensor.detach().cpu()
        return tensor.float() if tensor.is_floating_point() else tensor

    _refuse_what_no_trace_shows(model)
    memo: dict[int, Any] = {}
    parameters = set(map(id, model.parameters()))
    for module in model.modules():
        for tensor in tree_leaves(vars(module)):
            if (
                isinstance(tensor, Tensor)
                and id(tensor) not in parameters
                and not nn.parameter.is_lazy(tensor)
            ):
                memo[id(tensor)] = plain(tensor).clone()
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise ValueError(f"{name} has no values yet; load the model's weights, or run it once")
        memo[id(parameter)] = nn.Parameter(plain(parameter), id(parameter) in trained)
    for module in reversed(list(model.modules())):
        if (name := _wrapped_name(module)) is not None:
            memo[id(module)] = _Unwrapped(name, copy.deepcopy(module.get_submodule(name), memo))
    return copy.deepcopy(model, memo)


class Subject(nn.Module):
    """The model's copy. It takes the inputs as a flat list, and returns the first tensor."""

    def __init__(
        self, original: nn.Module, trained: Mapping[int, int], keys: Sequence[_batches.Place]
    ) -> None:
        """`trained` gives the group of each parameter that is to be trained, by its id."""
        super().__init__()
        self.model = _copy_structure(original, trained)
        self.opaque: set[Any] = set()  # The custom functions that PyTorch has to run.
        self.may_be_narrow = False  # Whether the runtime may give its activations 16 bits.
        self._places, self._keys = Places(self.model), list(keys)
        inner = original
        while (name := _wrapped_name(inner)) is not None:
            inner = inner.get_submodule(name)
        parameters = inspect.signature(inner.forward).parameters.values()
        self.positional = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]

    def call(self, inputs: Sequence[Tensor]) -> Any:
        given = _batches.nest(dict(zip(self._keys, inputs, strict=True)))
        return self.model(**given) if isinstance(given, dict) else self.model(*given)

    @staticmethod
    def tensors_of(result: Any) -> list[Tensor]:
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if not tensors:
            raise UnsupportedModelError(
                f"the model returns a {type(result).__name__}, not a tensor"
            )
        return tensors

    def forward(self, *inputs: Tensor) -> Tensor:
        with allowing_idioms(tracing=False):
            return self.tensors_of(self.call(inputs))[0]

    def named_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """The parameters, the buffers and the tensors that are plain attributes."""
        yield from self.model.named_parameters()
        yield from self.model.named_buffers()
        for name, module in self.model.named_modules():
            for key, value in vars(module).items():
                if isinstance(value, Tensor):
                    yield f"{name}.{key}".removeprefix("."), value

    def tensor_names(self) -> dict[int, str]:
        return {id(one): name for name, one in reversed(list(self.named_tensors()))}

    def changing_tensors(self) -> list[Tensor]:
        """Those whose values the runtime holds, and the model therefore cannot read in Python."""
        state = self.model.state_dict(keep_vars=True).values()
        return [one for one in state if isinstance(one, Tensor) and one.is_floating_point()]

    def set_modes(self, modes: Modes | None) -> None:
        """Sets each module's `training` flag. None means evaluation mode throughout."""
        if modes is None:
            self.model.eval()
            return
        for module, training in zip(self.model.modules(), modes, strict=True):
            module.training = training

    def place(self, frame: FrameType | None = None) -> str:
        """The module and the user's line that a frame is in, by default the running one."""
        return str(self._places.of(frame or inspect.currentframe()))

    def raised(self, failure: BaseException) -> bool:
        """Whether the exception came from the model's `forward`."""
        frames = traceback.walk_tb(failure.__traceback__)
        return any(frame.f_code is Subject.call.__code__ for frame, _ in frames)

    def blame(self, failure: BaseException) -> str:
        """Says where a run failed, and how."""
        return f"{self._places.of_failure(failure)} raises {describe_failure(failure)}"
