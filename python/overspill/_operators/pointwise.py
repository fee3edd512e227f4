"""Element-wise maths, comparisons and activations."""

import math
from functools import partial

import torch

from .._errors import NoRuleError
from .._lowering.values import Operand, Value
from .registry import rule, rules
from .views import convert

for _function in (
    "acos",
    "asin",
    "atan",
    "cos",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sigmoid",
    "silu",
    "sin",
    "tanh",
):
    rule(_function)(partial(Value.apply, function=_function))


@rule("where")
def where(condition: Value, yes: Operand, no: Operand) -> Value:
    def masked(value: Value, mask: Value) -> Value:
        if value.number() == 0:
            return value.expand(torch.broadcast_shapes(value.shape, mask.shape))
        return value.combine("keep", mask)

    yes, no = condition.promote(yes, no)
    return masked(yes, condition) + masked(no, 1 - condition)


def below(x: Value, other: Operand) -> Value:
    x, other = x.promote(x, other)
    return other.combine("greater", x)


def extreme(x: Value, other: Value, *, greatest: bool) -> Value:
    """Equal operands share the gradient, as in PyTorch."""
    x, other = x.promote(x, other)
    wins = x.combine("greater", other) if greatest else below(x, other)
    if x.is_integer:
        return where(wins, x, other)
    return where(x.combine("equal", other), (x + other) * 0.5, where(wins, x, other))


@rule("clamp", "clip")
def clamp(x: Value, low: "Operand | None", high: "Operand | None") -> Value:
    if not isinstance(low, Value) and not isinstance(high, Value) and not x.is_integer:
        return x.apply(
            "clamp", -math.inf if low is None else low, math.inf if high is None else high
        )
    x = x if low is None else where(below(x, low), low, x)
    return x if high is None else where(x.combine("greater", high), high, x)


@rule("leaky_relu")
def leaky_relu(x: Value, slope: float) -> Value:
    if slope < 0 or x.node.shared or x.is_integer:
        return where(x.combine("greater", 0), x, x * slope)
    order = x.order()
    columns = next((x.shape[axis] for axis in reversed(order) if x.shape[axis] > 1), 1)
    return x.make("relu", [x.dense(order)], x.shape, order, columns=columns, slope=float(slope))


@rule("prelu")
def prelu(x: Value, weight: Value) -> Value:
    return where(x.combine("greater", 0), x, x * weight.reshape([-1] + [1] * (x.rank - 2)))


@rule("elu")
def elu(x: Value, alpha: float, scale: float = 1, input_scale: float = 1) -> Value:
    falling = (
        (x.apply("clamp", -math.inf, 0) * input_scale).apply("exp").apply("affine", alpha, -alpha)
    )
    return where(x.combine("greater", 0), x, falling) * scale


@rule("add")
def add(x: Value, other: Operand, alpha: float = 1) -> Value:
    total = x + (other if alpha == 1 else other * alpha)
    truths = x.dtype == torch.bool and isinstance(other, Value) and other.dtype == torch.bool
    return total.combine("greater", 0) if truths else total


@rule("div", "true_divide")
def divide(x: Value, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise NoRuleError("with rounding")
    return x / other


@rule("pow")
def power(base: Operand, exponent: Operand) -> Value:
    if isinstance(base, Value) and not isinstance(exponent, Value):
        return base**exponent
    if isinstance(exponent, Value) and not isinstance(base, Value) and base > 0:
        return (exponent * math.log(base)).apply("exp")
    raise NoRuleError("of one tensor to another")


@rule("round")
def rounded(x: Value, decimals: int = 0) -> Value:
    if decimals:
        raise NoRuleError("to decimals")
    return x if x.is_integer else x.apply("round")


def truth(x: Operand) -> Operand:
    return convert(x, torch.bool) if isinstance(x, Value) else bool(x)


def bits(x: Value) -> Value:
    if x.dtype != torch.bool:
        raise NoRuleError("on integers")
    return x


@rule("hardtanh")
def hardtanh(x: Value, low: float, high: float) -> Value:
    return clamp(x, int(low), int(high)) if x.is_integer else x.apply("clip", low, high)


def hardsigmoid(x: Value) -> Value:
    return x.apply("clip", -3, 3).apply("affine", 1 / 6, 0.5)


rule("__and__", "bitwise_and")(lambda x, other: bits(x) * other)
rule("__or__", "bitwise_or")(lambda x, other: (bits(x) + other).combine("greater", 0))
rules(
    abs=lambda x: where(below(x, 0), -x, x) if x.is_integer else x.apply("abs"),
    bitwise_not=lambda x: 1 - bits(x),
    ceil=lambda x: x if x.is_integer else -(-x).apply("floor"),
    clamp_max=lambda x, high: clamp(x, None, high),
    clamp_min=lambda x, low: clamp(x, low, None),
    eq=lambda x, other: x.combine("equal", other),
    floor=lambda x: x if x.is_integer else x.apply("floor"),
    ge=lambda x, other: 1 - below(x, other),
    gelu=lambda x, approximate="none": x.apply("gelu_tanh" if approximate == "tanh" else "gelu"),
    gt=lambda x, other: x.combine("greater", other),
    hardsigmoid=hardsigmoid,
    hardswish=lambda x: x * hardsigmoid(x),
    le=lambda x, other: 1 - x.combine("greater", other),
    log_sigmoid=lambda x: -(-x).apply("softplus"),
    logical_and=lambda x, other: convert(x, torch.bool) * truth(other),
    logical_not=lambda x: x.combine("equal", 0),
    logical_or=lambda x, other: (convert(x, torch.bool) + truth(other)).combine("greater", 0),
    lt=below,
    masked_fill=lambda x, mask, value: where(mask, x.like(value), x),
    maximum=partial(extreme, greatest=True),
    minimum=partial(extreme, greatest=False),
    mish=lambda x: x * x.apply("softplus").apply("tanh"),
    mul=Value.__mul__,
    ne=lambda x, other: 1 - x.combine("equal", other),
    neg=Value.__neg__,
    reciprocal=lambda x: x**-1,
    relu=lambda x: leaky_relu(x, 0),
    relu6=lambda x: hardtanh(x, 0, 6),
    rsqrt=lambda x: x**-0.5,
    rsub=lambda x, other, alpha=1: x * -alpha + other,
    selu=lambda x: elu(x, 1.6732632423543772, 1.0507009873554805),
    sign=lambda x: x.like(x.combine("greater", 0)) - below(x, 0),
    softplus=lambda x, beta, _threshold: (x * beta).apply("softplus") / beta,
    sqrt=lambda x: x**0.5,
    square=lambda x: x**2,
    sub=lambda x, other, alpha=1: x - other * alpha,
)
