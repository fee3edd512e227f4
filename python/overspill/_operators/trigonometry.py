"""Trigonometric and hyperbolic functions and their inverses, from those that have a kernel."""

import math

from .._lowering.values import Value
from .pointwise import below, where
from .registry import rule, rules


@rule("atan2", "arctan2")
def angle(y: Value, x: Value) -> Value:
    """The smaller operand is divided by the greater, so that no quotient is infinite."""
    steep = y.apply("abs").combine("greater", x.apply("abs"))
    greater = where(steep, y, x)
    flat = (where(steep, x, y) / (greater + greater.combine("equal", 0))).apply("atan")
    side = below(y, 0).apply("affine", -2, 1)
    return where(steep, side * (math.pi / 2) - flat, flat + below(x, 0) * side * math.pi)


@rule("asinh", "arcsinh")
def inverse_sinh(x: Value) -> Value:
    side = below(x, 0).apply("affine", -2, 1)
    size = x * side
    return side * (size + size * (size / ((size**2 + 1) ** 0.5 + 1))).apply("log1p")


rule("acosh", "arccosh")(lambda x: (x + ((x - 1) * (x + 1)) ** 0.5).apply("log"))
rule("atanh", "arctanh")(lambda x: (x.apply("log1p") - (x * -1.0).apply("log1p")) * 0.5)
rules(
    arccos=lambda x: x.apply("acos"),
    arcsin=lambda x: x.apply("asin"),
    arctan=lambda x: x.apply("atan"),
    cosh=lambda x: (x.apply("exp") + (x * -1.0).apply("exp")) * 0.5,
    hypot=lambda x, y: (x**2 + y**2) ** 0.5,
    sinh=lambda x: (x.apply("expm1") - (x * -1.0).apply("expm1")) * 0.5,
    tan=lambda x: x.apply("sin") / x.apply("cos"),
)
