"""A rule for each ATen operator, which adds its nodes. Importing a module registers its rules."""

# These import the other modules.
from . import convolutions, indexing, pooling, resampling, sequences  # noqa: F401
from .registry import RULES

__all__ = ["RULES"]
