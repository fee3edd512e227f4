"""Follows a PyTorch optimiser's hyperparameters. The updates are the runtime's."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .. import _core

_KINDS = {
    torch.optim.SGD: _core.Optimizer.sgd,
    torch.optim.Adam: _core.Optimizer.adam,
    torch.optim.AdamW: _core.Optimizer.adamw,
}


def trained_by(optimizer: object, model: nn.Module) -> dict[int, int]:
    """Each trained parameter's group, by its id. If it is no optimiser, one group has them all."""
    groups = getattr(optimizer, "param_groups", None) or [{"params": model.parameters()}]
    return {
        id(one): number
        for number, group in enumerate(groups)
        for one in group["params"]
        if one.requires_grad
    }


def _unsupported_options(optimizer: torch.optim.Optimizer) -> list[str]:
    return [
        f"the optimizer's {option} is not supported"
        for option in ("amsgrad", "dampening", "maximize")
        if any(group.get(option) for group in optimizer.param_groups)
    ]


def _parameter_group(group: Mapping[str, Any], step: int, missed: int) -> _core.ParameterGroup:
    """A group in the runtime's form, which corrects Adam's bias for `step`, counted from 1.

    For a parameter that has missed some steps, scaling the rate, the decay and epsilon gives the
    correction for its own count.
    """
    rate, decay, epsilon = (float(group.get(key, 0)) for key in ("lr", "weight_decay", "eps"))
    first, second = map(float, group.get("betas", (0, 0)))
    if missed and "betas" in group:
        spread = math.sqrt((1 - second ** (step - missed)) / (1 - second**step))
        factor = spread * (1 - first**step) / (1 - first ** (step - missed))
        rate, epsilon = rate * factor, epsilon * spread
        if group.get("decoupled_weight_decay"):
            decay /= factor
    momentum, nesterov = float(group.get("momentum", 0)), bool(group.get("nesterov"))
    return _core.ParameterGroup(rate, momentum, decay, first, second, epsilon, nesterov)


class Hyperparameters:
    def __init__(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
        if type(optimizer) not in _KINDS:
            raise TypeError(
                "optimizer must be torch.optim's SGD, Adam or AdamW, not "
                f"{type(optimizer).__name__}"
            )
        self._optimizer, self._model = optimizer, model
        self.kind = self._kind()
        self._trained = trained_by(optimizer, model)
        problems = _unsupported_options(optimizer)
        own = {id(parameter) for parameter in model.parameters()}
        if foreign := len(self._trained.keys() - own):
            problems.append(f"the optimizer holds {foreign} parameters that are not the model's")
        if not self._trained:
            problems.append("every parameter is frozen, which leaves nothing to train")
        if problems:
            raise ValueError("\n".join(problems))

    def _kind(self) -> _core.Optimizer:
        kind = _KINDS[type(self._optimizer)]
        decoupled = {
            bool(group.get("decoupled_weight_decay", kind == _core.Optimizer.adamw))
            for group in self._optimizer.param_groups
        }
        if len(decoupled) > 1:
            raise ValueError("decoupled_weight_decay must be the same in every parameter group")
        return _core.Optimizer.adamw if decoupled.pop() else kind

    def has_momentum(self) -> bool:
        return any(group.get("momentum", 0) > 0 for group in self._optimizer.param_groups)

    def check(self) -> None:
        """Refuses the changes to the optimiser that a trainer cannot follow."""
        if trained_by(self._optimizer, self._model) != self._trained:
            raise ValueError(
                "other parameters are frozen or grouped than when the trainer was made; call "
                "sync(), and make a new trainer"
            )
        if self._kind() != self.kind:
            raise ValueError(
                "the optimizer's decoupled_weight_decay has changed; call sync(), and make a new "
                "trainer"
            )
        if problems := _unsupported_options(self._optimizer):
            raise ValueError("\n".join(problems))

    def groups(self, missed: Mapping[int, int], step: int) -> list[_core.ParameterGroup]:
        """Each trained parameter's current hyperparameters. `missed` is by the parameter's id."""
        keys = [(group, missed.get(one, 0)) for one, group in self._trained.items()]
        made = {
            key: _parameter_group(self._optimizer.param_groups[key[0]], step, key[1])
            for key in set(keys)
        }
        return [made[key] for key in keys]
