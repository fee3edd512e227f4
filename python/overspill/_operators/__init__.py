"""A rule for each ATen operator, which adds its nodes. Importing a module registers its rules."""

# These import the other modules.
from . import (  # noqa: F401
    convolutions,
    grids,
    pooling,
    resampling,
    scattering,
    searches,
    sequences,
    trigonometry,
)
from .registry import RULES

__all__ = ["RULES"]
