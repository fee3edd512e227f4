"""Follows a PyTorch optimiser's hyperparameters. The updates and their state are the runtime's."""

import torch
from torch import nn

from . import _core

_KINDS = {
    torch.optim.SGD: _core.Optimizer.sgd,
    torch.optim.Adam: _core.Optimizer.adam,
    torch.optim.AdamW: _core.Optimizer.adamw,
}


class Recipe:
    def __init__(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
        if type(optimizer) not in _KINDS:
            raise TypeError(
                "optimizer must be torch.optim's SGD, Adam or AdamW, not "
                f"{type(optimizer).__name__}"
            )
        self._optimizer = optimizer
        self.kind = self._kind()
        self.trained = self._trained()  # Each parameter's group, by its id.
        own = {id(parameter) for parameter in model.parameters()}
        if strangers := len(self.trained.keys() - own):
            raise ValueError(f"the optimizer holds {strangers} parameters that are not the model's")
        if not self.trained:
            raise ValueError("every parameter is frozen, which leaves nothing to train")
        self.groups()

    def _kind(self) -> _core.Optimizer:
        kind = _KINDS[type(self._optimizer)]
        decoupled = {
            bool(group.get("decoupled_weight_decay", kind == _core.Optimizer.adamw))
            for group in self._optimizer.param_groups
        }
        if len(decoupled) > 1:
            raise ValueError("decoupled_weight_decay must be the same in every parameter group")
        return _core.Optimizer.adamw if decoupled.pop() else kind

    def _trained(self) -> dict[int, int]:
        groups = enumerate(self._optimizer.param_groups)
        return {
            id(one): number
            for number, group in groups
            for one in group["params"]
            if one.requires_grad
        }

    def has_momentum(self) -> bool:
        return any(group.get("momentum", 0) > 0 for group in self._optimizer.param_groups)

    def groups(self) -> list[_core.ParameterGroup]:
        """As they are now, which a scheduler may have changed."""
        if any(self._optimizer.state.values()):
            raise ValueError(
                "the optimizer has state of its own, which cannot be taken over; pass a new one, "
                "and resume with the trainer's load_checkpoint"
            )
        if self._trained() != self.trained:
            raise ValueError(
                "other parameters are frozen or grouped than when the trainer was made; load its "
                "state_dict into the model, and make a new trainer"
            )
        groups = []
        for group in self._optimizer.param_groups:
            for option in ("amsgrad", "dampening", "maximize"):
                if group.get(option):
                    raise ValueError(f"the optimizer's {option} is not supported")
            first, second = map(float, group.get("betas", (0, 0)))
            groups.append(
                _core.ParameterGroup(
                    float(group["lr"]),
                    float(group.get("momentum", 0)),
                    float(group["weight_decay"]),
                    first,
                    second,
                    float(group.get("eps", 0)),
                    bool(group.get("nesterov")),
                )
            )
        return groups

    def note_step(self) -> None:
        """Or else a scheduler would warn that it runs before its optimiser."""
        self._optimizer._opt_called = True
