"""Notices what changes in a model after it has been traced."""

import pickle
import random
from typing import Any

import numpy as np
from torch import Tensor, nn

from .._torch_internals import version_of

Settings = dict[tuple[str, str], Any]  # By a module's name and an attribute's.

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


def settings_of(model: nn.Module) -> Settings:
    """The modules' plain attributes, such as a BatchNorm's momentum, which a trace freezes."""
    return {
        (name, key): value
        for name, module in model.named_modules()
        for key, value in vars(module).items()
        if isinstance(value, int | float | str | np.number) and key != "training" and value == value
    }


def hidden_state_of(model: nn.Module) -> Settings:
    """What must not change from one call to the next, since a trace would not repeat that."""
    state = settings_of(model)
    for name, module in model.named_modules():
        for key, value in vars(module).items():
            if isinstance(value, _GENERATORS):
                state[name, key] = pickle.dumps(value)
    return state


def changed(before: Settings, after: Settings) -> Settings:
    return {key: value for key, value in after.items() if before.get(key) != value}


def parts_of(model: nn.Module) -> list[int]:
    return [id(part) for part in (*model.modules(), *model.parameters())]


def running_statistics_of(model: nn.Module) -> list[Tensor]:
    """The buffers that a step changes, in the model's present modes."""
    return [
        buffer
        for module in model.modules()
        if module.training and getattr(module, "running_mean", None) is not None
        for buffer in module.buffers(recurse=False)
    ]


def versions_of(model: nn.Module) -> dict[str, int | None]:
    return {name: version_of(one) for name, one in model.named_parameters()}
