"""Recognises DGCNN's edge features, so that they are never stored."""

from .._lowering.graph import Graph, Json

MOST_NEIGHBOURS = 128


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
            and k <= MOST_NEIGHBOURS
        ):
            indices = graph[others.inputs[1]]  # Neighbours in i32 need no check of their range.
            inputs = [x, indices.inputs[0] if indices.op == "convert" else others.inputs[1]]
            sizes: Json = {"clouds": 1, "points": rows // k, "k": k, "channels": channels}
            shape = [rows // k, k, 2 * channels]
            return graph.add("edge_features", inputs, shape, centre_first=centre_first, **sizes)
    return None
