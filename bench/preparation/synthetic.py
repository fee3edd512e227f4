"""Writes raw data laid out as S3DIS and ModelNet are: synthetic.py scenes|shapes FOLDER COUNT."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

POINTS_PER_ROOM = 1_000_000
SHAPE_CLASSES = ("bathtub", "bed", "chair", "desk", "sofa")
MEDIAN_FACES = 3000

Box = tuple[str, Sequence[float], Sequence[float]]
"""A class, a least corner and an extent, in metres."""


def lines(pattern: str, rows: np.ndarray) -> str:
    """Several times faster than np.savetxt."""
    return (pattern * len(rows)) % tuple(rows.ravel().tolist())


def room_boxes(rng: np.random.Generator) -> Iterator[Box]:
    # No side is near a multiple of half a metre, where rounding would decide the block count.
    width, depth = rng.integers((8, 8), (14, 18)) / 2 + 0.3
    height, thin = 3.0, 0.02
    yield "floor", (0, 0, 0), (width, depth, thin)
    yield "ceiling", (0, 0, height), (width, depth, thin)
    for side in (0, 1):
        yield "wall", (side * width, 0, 0), (thin, depth, height)
        yield "wall", (0, side * depth, 0), (width, thin, height)
    furniture = {"table": (2, 1.0), "chair": (6, 0.5), "bookcase": (2, 1.2), "clutter": (14, 0.3)}
    for name, (count, size) in furniture.items():
        for _ in range(count):
            x, y = rng.uniform(0, (width - size, depth - size))
            yield name, (x, y, 0), (size, size, size)


def write_room(folder: Path, rng: np.random.Generator) -> None:
    folder.mkdir(parents=True)
    boxes = list(room_boxes(rng))
    areas = [math.prod(sorted(extent)[1:]) for _, _, extent in boxes]
    origin = np.append(rng.uniform(-30, 30, 2), 0)
    for index, ((name, corner, extent), area) in enumerate(zip(boxes, areas, strict=True), 1):
        count = round(POINTS_PER_ROOM * area / sum(areas))
        places = origin + corner + rng.random((count, 3)) * extent
        # A scan lists neighbours together.
        places = places[np.lexsort(np.floor(places * 4).T)]
        colours = rng.integers(20, 216, 3) + rng.integers(0, 40, (count, 3))
        text = lines("%.3f %.3f %.3f %d %d %d\n", np.hstack([places, colours]))
        (folder / f"{name}_{index}.txt").write_text(text)


def write_scenes(folder: Path, rooms: int, rng: np.random.Generator) -> None:
    """The second room of every four is in Area_2."""
    for room in range(rooms):
        area = "Area_2" if room % 4 == 1 else "Area_1"
        write_room(folder / area / f"office_{room + 1}" / "Annotations", rng)


def torus(side: int, rng: np.random.Generator) -> str:
    """The OFF text of a rough torus with 2 x side x side triangles."""
    ring, step = np.divmod(np.arange(side * side), side)
    u, v = ring * 2 * np.pi / side, step * 2 * np.pi / side
    tube = rng.uniform(0.3, 0.4, side * side)
    reach = 1 + tube * np.cos(v)
    vertices = np.stack([reach * np.cos(u), reach * np.sin(u), tube * np.sin(v)], axis=1)
    vertices *= rng.uniform(5, 50, 3)
    a, b, c, d = (
        (ring + i) % side * side + (step + j) % side for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))
    )
    faces = np.stack([a, b, c, a, c, d], axis=1).reshape(-1, 3)
    header = f"OFF\n{len(vertices)} {len(faces)} 0\n"
    return header + lines("%.6f %.6f %.6f\n", vertices) + lines("3 %d %d %d\n", faces)


def write_shapes(folder: Path, meshes: int, rng: np.random.Generator) -> None:
    """A fifth of each class is for testing."""
    for mesh in range(meshes):
        number, label = divmod(mesh, len(SHAPE_CLASSES))
        name = SHAPE_CLASSES[label]
        split = folder / name / ("test" if number % 5 == 1 else "train")
        split.mkdir(parents=True, exist_ok=True)
        side = max(3, round(math.sqrt(MEDIAN_FACES * rng.lognormal() / 2)))
        (split / f"{name}_{number + 1:04}.off").write_text(torus(side, rng))


if __name__ == "__main__":
    write = {"scenes": write_scenes, "shapes": write_shapes}[sys.argv[1]]
    write(Path(sys.argv[2]), int(sys.argv[3]), np.random.default_rng(0))
