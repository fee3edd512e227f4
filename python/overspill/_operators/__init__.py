"""How each ATen operator becomes steps. Importing a module registers its rules."""

from . import (
    dropout,
    indexing,
    norms,
    pointwise,
    products,
    reductions,
    resampling,
    sequences,
    views,
    windows,
)
from .registry import RULES

__all__ = [
    "RULES",
    "dropout",
    "indexing",
    "norms",
    "pointwise",
    "products",
    "reductions",
    "resampling",
    "sequences",
    "views",
    "windows",
]
