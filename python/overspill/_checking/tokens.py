"""Finds a token or an index that is out of range before a step runs, however it is computed."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node, map_arg

from .._batches import first_marked
from .._capture.trace import Trace, module_of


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


def _indices(trace: Trace) -> Iterator[tuple[Node, int, Node]]:
    """Each node that looks something up, the axis of its first argument, and the indices."""
    for node in trace.nodes("embedding", "gather", "index_select", "index"):
        given = node.args[1]
        if isinstance(given, Node):
            yield node, 0, given
        elif isinstance(given, int):
            yield node, given, node.args[2]
        else:
            yield from ((node, axis, one) for axis, one in enumerate(given) if one is not None)


def _is_float(node: Node) -> bool:
    example = node.meta.get("val")
    return isinstance(example, Tensor) and bool(example.is_floating_point())


def check_tokens(trace: Trace, names: Sequence[str], inputs: Sequence[Tensor]) -> None:
    if all(x.is_floating_point() for x in inputs) and not trace.nodes("embedding"):
        return
    values: dict[Node, Any] = trace.tensors | dict(zip(trace.inputs, inputs, strict=True))
    for lookup, axis, chosen in _indices(trace):
        sources, axes = _sources(trace, chosen), trace.batch.of(chosen)
        embeds = isinstance(lookup.args[1], Node)
        if sources is None or not axes or (not embeds and any(map(_is_float, sources))):
            continue  # It is the model's own choice, as neighbours are.
        for node in trace.module.graph.nodes:
            if node in sources and node not in values:
                args, kwargs = map_arg((node.args, node.kwargs), lambda one: _copied(values[one]))
                values[node] = node.target(*args, **kwargs)
        by_sample = values[chosen].movedim(axes[0], 0).reshape(len(inputs[0]), -1)
        rows = trace.size(lookup.args[0], axis, inputs)
        least = -rows if isinstance(lookup.args[1], list) else 0
        if bad := first_marked((by_sample < least) | (by_sample >= rows), by_sample):
            given = " or ".join(
                f"'{name}'"
                for name, node in zip(names, trace.inputs, strict=True)
                if node in sources
            )
            found, place = f"sample {bad[0]} has", module_of(lookup)[1]
            if embeds:
                raise ValueError(
                    f"{found} the token {bad[1]} in {given}, but {place} has a vocabulary of 0 to "
                    f"{rows - 1}"
                )
            raise ValueError(
                f"{found} the index {bad[1]}, from {given}, but the axis that {place} picks from "
                f"has only 0 to {rows - 1}"
            )


def _copied(value: Any) -> Any:
    """So that an operator which works in place leaves the user's batch alone."""
    return value.clone() if isinstance(value, Tensor) else value
