"""GRU and LSTM."""

from .._errors import NoRuleError
from .._lowering.values import Value
from .dropout import dropout
from .products import linear
from .registry import rule
from .views import cat, pad


def _direction(x: Value, weights: list[Value], starts: list[Value], reverse: bool) -> list[Value]:
    """From [sequences, steps, inputs]: the outputs, and then each last state."""
    from_input, from_hidden, *biases = weights
    sequences, steps, _ = x.shape
    gates, width = from_hidden.shape
    input_bias, hidden_bias = biases if biases else (None, x.full([gates], 0))
    # Padding the width with zeros aligns each time step to 16 bytes, which cuBLAS relies on.
    extra, is_lstm = -width % 4, len(starts) == 2
    by_gate = [gates // width, width]
    operands = [
        pad(
            linear(x, from_input, input_bias).reshape([sequences, steps, *by_gate]), [0, extra]
        ).dense(),
        pad(from_hidden.reshape([*by_gate, width]), [0, extra, 0, extra]).dense(),
        pad(hidden_bias.reshape(by_gate), [0, extra]).dense(),
        *(pad(start, [0, extra]).dense(tiled=True) for start in starts),
    ]
    y = x.make(
        "recurrent",
        operands,
        [sequences, steps + is_lstm, width + extra],
        cell="lstm" if is_lstm else "gru",
        reversed=reverse,
        sequences=sequences,
        steps=steps,
        width=width + extra,
    ).narrow(2, 0, width)
    last = [y.select(1, 0 if reverse else steps - 1), y.select(1, -1)]
    return [y.narrow(1, 0, steps), *last[: len(starts)]]


@rule("gru", "lstm")
def recurrent(
    x: Value,
    first: Value | list[Value],
    weights: list[Value],
    has_biases: bool,
    layers: int,
    probability: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    starts = [first] if isinstance(first, Value) else first
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if len(weights) != layers * directions * each:
        raise NoRuleError("with proj_size")
    x = x if batch_first else x.move(0, 1)
    runs: list[list[Value]] = []
    for layer in range(layers):
        x = dropout(x, probability, training and layer > 0)
        for direction in range(directions):
            run = len(runs)
            own = [start.select(0, run) for start in starts]
            runs.append(_direction(x, weights[run * each : (run + 1) * each], own, direction == 1))
        x = cat([run[0] for run in runs[-directions:]], 2)
    states = [cat([run[1 + state].unsqueeze(0) for run in runs], 0) for state in range(len(starts))]
    return [x if batch_first else x.move(0, 1), *states]
