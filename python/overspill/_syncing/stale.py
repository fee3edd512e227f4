"""Warns when a user reads a model or an optimiser that a trainer has left behind.

The hooks are there only while something is stale, and refer to no trainer.
"""

import sys
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from .._frames import in_overspill, stack, warn
from .._torch_internals import (
    CALL_HOOKS,
    LOAD_HOOKS,
    MODULE_CALL,
    OPTIMIZER_HOOKS,
    READ_HOOKS,
    version_of,
)

_MODULE_HOOKS = (CALL_HOOKS, READ_HOOKS, LOAD_HOOKS)


class _Hook(ABC):
    """A hook whose copies and pickles do nothing, and load without this package."""

    def __call__(self, owner: Any, *_arguments: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            self.run(owner)

    @abstractmethod
    def run(self, owner: Any) -> None: ...

    def __reduce__(self) -> str | tuple[Any, ...]:
        return partial, (sys.audit, "overspill.copied_hook")


def _unhook(owner: object, table: str) -> None:
    hooks = getattr(owner, table)
    ours = [key for key, hook in hooks.items() if isinstance(hook, _Hook)]
    if ours and len(ours) == len(hooks):
        # PyTorch may be going through the old table, and a compiled module passes `setattr` on.
        vars(owner)[table] = OrderedDict()
        return
    for key in ours:
        del hooks[key]


def _warn(problem: str) -> None:
    warn(f"{problem}; call trainer.sync() first")


def _is_our_own_use() -> bool:
    return any(in_overspill(frame) and frame.f_globals is not globals() for frame in stack())


@dataclass(eq=False)
class _Marks:
    """A model's stale tensors, with their versions. One that the user writes is stale no more."""

    versions: dict[Tensor, int | None]
    modules: set[int]  # By id.

    def among(self, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
        return (one for one in tensors if self.versions.get(one, -1) == version_of(one))

    def any_in(self, module: nn.Module) -> bool:
        return next(self.among(chain(module.parameters(), module.buffers())), None) is not None

    def is_outermost(self, module: nn.Module) -> bool:
        users = {
            id(frame.f_locals.get("self"))
            for frame in stack()
            if frame.f_code.co_name in (MODULE_CALL, "state_dict")
        }
        return users & self.modules <= {id(module)}


@dataclass(eq=False)
class _Read(_Hook):
    marks: _Marks
    action: str = "has its state_dict read"

    def run(self, owner: nn.Module) -> None:
        if self.marks.is_outermost(owner) and not _is_our_own_use() and self.marks.any_in(owner):
            _warn_of_weights(self.action)


@dataclass(eq=False)
class _Called(_Read):
    action: str = "is called"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """All modules share this object, so a copy of the model comes here once."""
        if not _is_our_own_use() and list(self.marks.among(self.marks.versions)):
            _warn_of_weights("is copied or pickled")
        return super().__reduce__()


@dataclass(eq=False)
class _Loaded(_Hook):
    marks: _Marks

    def run(self, owner: nn.Module) -> None:
        if not self.marks.any_in(owner):
            self.marks.versions.clear()
            # Removing this hook would break PyTorch's loop over the table, if others follow it.
            alone = len(getattr(owner, LOAD_HOOKS)) == 1
            _unhook_modules(owner, _MODULE_HOOKS if alone else _MODULE_HOOKS[:-1])


@dataclass(eq=False)
class _OptimizerRead(_Hook):
    state: object  # Loading replaces it, and what the user has loaded is not stale.

    def run(self, owner: torch.optim.Optimizer) -> None:
        if owner.state is self.state:
            _warn("the optimizer's state is stale: the trainer has a newer one")


def _warn_of_weights(action: str) -> None:
    _warn(f"the model {action}, but its weights are stale: the trainer has newer ones")


def _unhook_modules(model: nn.Module, tables: Iterable[str]) -> None:
    for table in tables:
        for module in model.modules():
            _unhook(module, table)


def _marks_on(module: nn.Module) -> _Marks | None:
    hooks = getattr(module, CALL_HOOKS).values()
    return next((hook.marks for hook in hooks if isinstance(hook, _Called)), None)


def mark_weights(model: nn.Module, stale: Iterable[Tensor]) -> None:
    """Replaces the set of a model's stale tensors."""
    versions = {tensor: version_of(tensor) for tensor in stale if not tensor.is_inference()}
    marks = _marks_on(model)
    if marks and marks.versions.keys() == versions.keys():
        marks.versions = versions
        return
    _unhook_modules(model, _MODULE_HOOKS)
    if not versions:
        return
    marks = _Marks(versions, {id(module) for module in model.modules()})
    called, read = _Called(marks), _Read(marks)
    for module in filter(marks.any_in, model.modules()):
        module.register_forward_pre_hook(called)
        module.register_state_dict_pre_hook(read)
    model.register_load_state_dict_post_hook(_Loaded(marks))


def stale_tensors(model: nn.Module) -> set[Tensor]:
    marks = _marks_on(model)
    return set(marks.among(marks.versions)) if marks else set()


def warn_if_stale(model: nn.Module, action: str) -> None:
    """Warns if the model, or any part of it, has stale weights."""
    if any((marks := _marks_on(module)) and marks.any_in(module) for module in model.modules()):
        _warn_of_weights(action)


def mark_optimizer(optimizer: torch.optim.Optimizer, *, stale: bool) -> None:
    _unhook(optimizer, OPTIMIZER_HOOKS)
    if stale:
        optimizer.register_state_dict_pre_hook(_OptimizerRead(optimizer.state))


def warn_if_optimizer_stale(optimizer: torch.optim.Optimizer) -> None:
    for hook in getattr(optimizer, OPTIMIZER_HOOKS).values():
        if isinstance(hook, _OptimizerRead):
            hook.run(optimizer)
