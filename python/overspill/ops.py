"""Searches in point clouds of [batch, points, 3], which return int64 indices.

In Overspill each is one kernel, which never builds a matrix of distances. They also run in plain
PyTorch, on any device, with the same results.
"""

from torch import Tensor

from ._capture import own_operators as _own
from ._options import count as _count

__all__ = ["ball_query", "farthest_points", "nearest"]


def _check(xyz: Tensor, **others: Tensor) -> None:
    for name, cloud in ({"xyz": xyz} | others).items():
        if not isinstance(cloud, Tensor) or not cloud.is_floating_point():
            found = getattr(cloud, "dtype", type(cloud).__name__)
            raise TypeError(f"{name} must be a tensor of floats, not {found}")
        if cloud.dim() != 3 or cloud.shape[2] != 3 or cloud.shape[1] == 0:
            raise ValueError(f"{name} must be [batch, points, 3], not {list(cloud.shape)}")
        if len(cloud) != len(xyz):
            raise ValueError(f"{name} has {len(cloud)} clouds, but xyz has {len(xyz)}")


def _at_most_all(name: str, wanted: int, xyz: Tensor) -> int:
    if not 1 <= _count(name, wanted, -(1 << 62)) <= xyz.shape[1]:
        raise ValueError(
            f"{name} is {wanted}, but must be from 1 to a cloud's {xyz.shape[1]} points"
        )
    return int(wanted)


def farthest_points(xyz: Tensor, count: int) -> Tensor:
    """[batch, count]: point 0, and then each time the point that is farthest from those before."""
    _check(xyz)
    return _own.FARTHEST_POINTS(xyz.detach(), _at_most_all("count", count, xyz), None, 1)


def ball_query(xyz: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """[batch, centres, count]: for each centre, the first points that are at most `radius` away.

    A ball with too few points repeats its first, and an empty one takes the nearest point.
    """
    _check(xyz, centres=centres)
    if not radius >= 0:
        raise ValueError(f"radius must be 0 or more, not {radius}")
    limit = float(radius) ** 2
    return _own.BALL_QUERY(
        xyz.detach(), centres.detach(), [1, 1], limit, _count("count", count), False
    )


def nearest(xyz: Tensor, queries: Tensor, k: int) -> Tensor:
    """[batch, queries, k]: each query's nearest points in order. Ties go to the lower index."""
    _check(xyz, queries=queries)
    k = _at_most_all("k", k, xyz)
    return _own.NEAREST(xyz.detach(), queries.detach(), [1, 1], k, 0, 2, 1.0, 1.0)[1]
