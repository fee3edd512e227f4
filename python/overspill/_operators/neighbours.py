"""Recognises DGCNN's two idioms, so that neither the distances nor the edges are ever stored."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from .._errors import NoRuleError
from .._lowering.graph import Graph, Json
from .._lowering.values import Value

_MOST_DISTANCE_NODES = 40
_MOST_NEIGHBOURS = 128


def nearest(
    topk: Node, read: Callable[[Node], Any], arguments: list[Any]
) -> tuple[NoRuleError, Value]:
    """Lowers a top k of distances between points. `read` gives any earlier node's value.

    Distances are written in many ways, so the formula is run on random points and not matched.
    Walking back from the top k, any tensor that is the formula's only input may be the points.
    """
    _, k, dim, largest, _ = arguments
    scores = topk.all_input_nodes[0]
    places = {node: place for place, node in enumerate(topk.graph.nodes)}
    formula: list[Node] = []
    sources = {scores}
    while (
        dim in (1, 2, -1, -2)
        and k <= _MOST_NEIGHBOURS
        and sources
        and len(formula) < _MOST_DISTANCE_NODES
    ):
        latest = max(sources, key=places.__getitem__)
        if latest.op != "call_function":
            break
        formula.insert(0, latest)
        sources.remove(latest)
        sources.update(node for node in latest.all_input_nodes if isinstance(read(node), Value))
        if len(sources) != 1:
            continue
        (source,) = sources
        points = read(source)
        for axis in (1, 2) if points.rank == 3 else ():
            skipped = _skipped_nearest(formula, source, axis, read, dim, largest)
            if skipped is None or k + skipped > _MOST_NEIGHBOURS:
                continue
            points = points.move(axis, 1)
            clouds, count, channels = points.shape
            sizes = {"clouds": clouds, "points": count, "channels": channels, "k": k + skipped}
            sizes |= {"first_channel": 0, "compared": channels}
            inputs, shape = [points.dense(tiled=True)], [clouds, count, k + skipped]
            found = points.make("neighbours", inputs, shape, element="i32", **sizes)
            indices = found.to(torch.int64).narrow(2, skipped, k)
            return NoRuleError("with its values"), indices.move(2, dim)
    raise NoRuleError(f"other than for each point's nearest points, at most {_MOST_NEIGHBOURS}")


def _skipped_nearest(
    formula: list[Node],
    source: Node,
    axis: int,
    read: Callable[[Node], Any],
    dim: int,
    largest: bool,
) -> int | None:
    """0 if the formula ranks points by distance, 1 if it puts each point itself last, or None."""
    shape = read(source).shape
    if read(formula[-1]).shape != (shape[0], shape[axis], shape[axis]):
        return None
    points = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values: dict[Node, Tensor] = {source: points}
    try:
        for node in formula:
            args, kwargs = map_arg(
                (node.args, node.kwargs), lambda one: values[one] if one in values else read(one)
            )
            values[node] = node.target(*args, **kwargs)
    except (RuntimeError, TypeError):  # It takes more than these points.
        return None
    cloud = points[0].movedim(axis - 1, 0)
    order = values[formula[-1]].movedim(dim, 2)[0, :64].argsort(descending=largest)
    ranked = torch.cdist(cloud[:64].double(), cloud.double()).square().gather(1, order)
    skipped = int(torch.equal(order[:, -1], torch.arange(len(order))) and len(cloud) > 1)
    rising = ranked[:, : len(cloud) - skipped].diff() >= -1e-5 * ranked.max()
    return skipped if rising.all() else None


def edge_features(graph: Graph, parts: list[int], rows: int) -> int | None:
    """The fused node, if `parts` are x_j - x_i and x_i for each point's neighbours j."""
    for centre_first in (False, True) if len(parts) == 2 else ():
        difference, centres = graph[parts[centre_first]], graph[parts[not centre_first]]
        if centres.op != "repeat" or difference.attributes.get("function") != "subtract":
            continue
        (x,) = centres.inputs
        k, channels = centres.attributes["group"], centres.attributes["columns"]
        others, subtracted = graph[difference.inputs[0]], difference.inputs[1]
        broadcast = (
            subtracted == x
            and difference.attributes["sizes"] == [rows // k, k, channels]
            and difference.attributes["second"] == [1, 0, 1]
        )
        if (
            (broadcast or subtracted == parts[not centre_first])
            and others.op == "lookup"
            and (others.inputs[0], others.attributes["columns"]) == (x, channels)
            and others.elements == centres.elements == rows * channels
            and k <= _MOST_NEIGHBOURS
        ):
            indices = graph[others.inputs[1]]  # Neighbours in i32 need no check of their range.
            inputs = [x, indices.inputs[0] if indices.op == "convert" else others.inputs[1]]
            sizes: Json = {"clouds": 1, "points": rows // k, "k": k, "channels": channels}
            shape = [rows // k, k, 2 * channels]
            return graph.add("edge_features", inputs, shape, centre_first=centre_first, **sizes)
    return None
