"""Dropout."""

from .._errors import NoRuleError
from .._lowering.values import Value
from .registry import rule


@rule("dropout")
def dropout(x: Value, probability: float, training: bool) -> Value:
    if not training or probability == 0:
        return x
    if not x.graph.training:
        raise NoRuleError("that stays on in evaluation mode")
    if probability == 1:
        return x * 0
    if x.graph.without_dropout:
        return x
    order = x.order()
    mask = {"probability": probability, "channels": x.size, "positions": 1}
    return x.make("dropout", [x.dense(order, tiled=True)], x.shape, order, unique=True, **mask)


@rule("feature_dropout")
def channel_dropout(x: Value, probability: float, training: bool) -> Value:
    return x * dropout(x.full([*x.shape[:2]] + [1] * (x.rank - 2), 1), probability, training)
