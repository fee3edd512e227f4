"""Dropout, and the random masks that stochastic depth draws."""

from .._errors import NoRuleError
from .._lowering.values import Value
from .registry import rule


@rule("dropout")
def dropout(x: Value, probability: float, training: bool) -> Value:
    if not training or probability == 0:
        return x
    if not x.steps.training:
        raise NoRuleError("that stays on in evaluation mode")
    if probability == 1:
        return x * 0
    if x.steps.steady:
        return x
    order = x.order()
    return x.make(
        "dropout",
        [x.dense(order, tiled=True)],
        x.shape,
        order,
        unique=True,
        probability=probability,
    )


@rule("feature_dropout")
def channel_dropout(x: Value, probability: float, training: bool) -> Value:
    return x * dropout(x.full([*x.shape[:2]] + [1] * (x.rank - 2), 1), probability, training)


@rule("bernoulli")
def bernoulli(x: Value, probability: Value | float | None = None, **_generator: object) -> Value:
    if not isinstance(probability, float):
        raise NoRuleError("with probabilities that are a tensor")
    return dropout(x.full(x.shape, probability), 1 - probability, True)
