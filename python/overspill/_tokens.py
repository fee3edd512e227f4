"""Finds a token that is past its vocabulary before a step runs, however it is computed."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node, map_arg

from ._batches import first_marked
from ._tracing import Trace, module_of


def _sources(trace: Trace, node: Node) -> set[Node] | None:
    """All that a node is computed from, or None if that includes floats of the model's own."""
    found, waiting = {node}, [node]
    while waiting:
        for earlier in waiting.pop().all_input_nodes:
            if earlier.op == "get_attr" or (
                earlier in trace.tensors and trace.tensors[earlier].is_floating_point()
            ):
                return None
            if earlier not in found:
                found.add(earlier)
                waiting.append(earlier)
    return found


def check_tokens(trace: Trace, names: Sequence[str], inputs: Sequence[Tensor]) -> None:
    values: dict[Node, Any] = trace.tensors | dict(zip(trace.inputs, inputs, strict=True))
    for lookup in trace.nodes("embedding"):
        table, tokens = lookup.args[:2]
        sources = _sources(trace, tokens)
        axes = trace.batch.of(tokens)
        if sources is None or table not in trace.tensors or not axes:
            continue
        for node in trace.module.graph.nodes:
            if node in sources and node not in values:
                args, kwargs = map_arg((node.args, node.kwargs), lambda one: _copied(values[one]))
                values[node] = node.target(*args, **kwargs)
        by_sample = values[tokens].movedim(axes[0], 0).reshape(len(inputs[0]), -1)
        rows = len(trace.tensors[table])
        if bad := first_marked((by_sample < 0) | (by_sample >= rows), by_sample):
            given = [
                f"'{name}'"
                for name, node in zip(names, trace.inputs, strict=True)
                if node in sources
            ]
            raise ValueError(
                f"sample {bad[0]} has the token {bad[1]} in {' or '.join(given)}, but "
                f"{module_of(lookup)[1]} has a vocabulary of 0 to {rows - 1}"
            )


def _copied(value: Any) -> Any:
    """So that an operator which works in place leaves the user's batch alone."""
    return value.clone() if isinstance(value, Tensor) else value
