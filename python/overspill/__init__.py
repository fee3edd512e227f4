"""Trains PyTorch models that are larger than the card, at their full batch size."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import BudgetError, UnsupportedModelError

__all__ = ["BudgetError", "Trainer", "UnsupportedModelError", "export", "wrap"]

if TYPE_CHECKING:
    from . import data as data
    from . import ops as ops
    from ._model_file import export
    from ._trainer import Trainer
    from ._wrapping.wrapper import wrap
else:

    def __getattr__(name: str) -> object:
        """Imports PyTorch only when it is needed, since the command starts through here too."""
        if name in ("data", "ops"):
            return import_module(f".{name}", __name__)
        homes = {"Trainer": "._trainer", "export": "._model_file", "wrap": "._wrapping.wrapper"}
        home = homes.get(name)
        if home is None:
            raise AttributeError(f"module 'overspill' has no attribute {name!r}")
        return getattr(import_module(home, __name__), name)

    def __dir__() -> list[str]:
        return [*__all__, "data", "ops"]
