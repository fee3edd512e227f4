"""A private copy of the user's model, which can be traced and tried without changing theirs."""

import copy
import inspect
import traceback
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import Place, nest
from .._errors import UnsupportedModelError
from .._frames import in_library
from .._torch_internals import COMPILED_CHILD, BatchNorm, has_backward_hooks, tree_leaves
from .idioms import allowing_idioms

Modes = tuple[bool, ...]  # Whether each module is in training mode.
STATISTICS = ("running_mean", "running_var")  # How the names of a norm's buffers end.


def describe_module(name: str, kind: str) -> str:
    return f"{name or 'the model'} ({kind})"


def describe_failure(failure: BaseException) -> str:
    first_line = str(failure).strip().partition("\n")[0].rstrip(".")
    return f"{type(failure).__name__}: {first_line}"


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
        elif isinstance(module, BatchNorm) and module.momentum is None:
            problem = "has a momentum of None, which is not supported"
        elif any(map(has_backward_hooks, module.parameters(recurse=False))):
            problem = "has a hook on a parameter's gradient, which would not run"
        if problem:
            problems.append(f"{describe_module(name, type(module).__name__)} {problem}")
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
        self, original: nn.Module, trained: Mapping[int, int], places: Sequence[Place]
    ) -> None:
        """`trained` gives the group of each parameter that is to be trained, by its id."""
        super().__init__()
        self.model = _copy_structure(original, trained)
        self._names = {
            id(module): describe_module(name, type(module).__name__)
            for name, module in self.model.named_modules()
        }
        self.places = list(places)
        self.output_counts: set[int] = set()  # How many float tensors each call returned.
        inner = original
        while (name := _wrapped_name(inner)) is not None:
            inner = inner.get_submodule(name)
        parameters = inspect.signature(inner.forward).parameters.values()
        self.positional = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]

    def forward(self, *inputs: Tensor) -> Tensor:
        given = nest(dict(zip(self.places, inputs, strict=True)))
        with allowing_idioms(self.model):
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
        """Sets each module's `training` flag. None means evaluation mode throughout."""
        if modes is None:
            self.model.eval()
            return
        for module, training in zip(self.model.modules(), modes, strict=True):
            module.training = training

    def _place(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        """`frames` go outwards, each with its line."""
        frames = list(frames)
        owners = (id(frame.f_locals.get("self")) for frame, _ in frames)
        owner = next(filter(self._names.__contains__, owners), id(self.model))
        return self._names[owner] + users_line(frames)

    def place(self, frame: FrameType | None = None) -> str:
        """The module and the user's line that a frame is in, by default the running one."""
        return self._place(traceback.walk_stack(frame or inspect.currentframe()))

    def raised(self, failure: BaseException) -> bool:
        """Whether the exception came from the model's `forward`."""
        frames = traceback.walk_tb(failure.__traceback__)
        return any(frame.f_code is Subject.forward.__code__ for frame, _ in frames)

    def place_of(self, failure: BaseException) -> str:
        return self._place(reversed(list(traceback.walk_tb(failure.__traceback__))))

    def blame(self, failure: BaseException) -> str:
        """Says where a run failed, and how."""
        return f"{self.place_of(failure)} raises {describe_failure(failure)}"


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Such as " at net.py:12", or empty if the user's code is not running within the model.

    `frames` go outwards, each with its line.
    """
    found = ""
    for frame, line in frames:
        if frame.f_code is Subject.forward.__code__:
            return found
        if not found and not in_library(frame):
            found = f" at {frame.f_code.co_filename}:{line}"
    return ""
