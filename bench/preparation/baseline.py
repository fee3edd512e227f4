"""The plain NumPy and h5py scripts to beat. They take the same arguments as `overspill prepare`."""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

SCENE_CLASSES = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door"),
    *("table", "chair", "sofa", "bookcase", "board", "clutter"),
)
LEAST_BLOCK_POINTS = 100
SAMPLES_PER_SHARD = 1000

Sample = tuple[str, np.ndarray, np.ndarray]
"""A split, points and labels."""


def read_room(room: Path) -> tuple[np.ndarray, np.ndarray]:
    parts, labels = [], []
    for path in sorted((room / "Annotations").glob("*.txt")):
        name = path.stem.split("_")[0]
        label = SCENE_CLASSES.index(name if name in SCENE_CLASSES else "clutter")
        parts.append(np.loadtxt(path, ndmin=2))
        labels.append(np.full(len(parts[-1]), label, np.uint8))
    points = np.concatenate(parts)
    points[:, :3] -= points[:, :3].min(axis=0)
    return points, np.concatenate(labels)


def scenes(options: argparse.Namespace, rng: np.random.Generator) -> Iterator[Sample]:
    size, count = options.block_size, options.points
    for room in sorted(options.source.glob("Area_*/*")):
        split = "test" if room.parent.name == f"Area_{options.test_area}" else "train"
        stride = size if split == "test" else options.stride
        points, labels = read_room(room)
        extent = points[:, :3].max(axis=0)
        x, y = points[:, 0].copy(), points[:, 1].copy()  # Contiguous, so they compare faster.
        columns, rows = (math.ceil((length - size) / stride) + 1 for length in extent[:2])
        for left in np.arange(columns) * stride:
            for near in np.arange(rows) * stride:
                within = (x >= left) & (x <= left + size) & (y >= near) & (y <= near + size)
                inside = np.flatnonzero(within)
                if len(inside) < LEAST_BLOCK_POINTS:
                    continue
                chosen = rng.choice(inside, count, replace=len(inside) < count)
                block = points[chosen]
                data = np.hstack([block[:, :3], block[:, 3:] / 255, block[:, :3] / extent])
                data[:, :2] -= block[:, :2].min(axis=0) + size / 2
                yield split, data.astype(np.float32), labels[chosen]


def read_off(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open() as file:
        counts = file.readline()[3:].split() or file.readline().split()
        vertices = np.loadtxt(file, max_rows=int(counts[0]))
        faces = np.loadtxt(file, dtype=np.int64, max_rows=int(counts[1]))
    return vertices, faces[:, 1:]


def shapes(options: argparse.Namespace, rng: np.random.Generator) -> Iterator[Sample]:
    for label, folder in enumerate(sorted(options.source.iterdir())):
        for path in sorted(folder.glob("*/*.off")):
            vertices, faces = read_off(path)
            a, b, c = (vertices[faces[:, corner]] for corner in range(3))
            areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
            chosen = rng.choice(len(faces), options.points, p=areas / areas.sum())
            u, v = rng.random((2, options.points, 1))
            u = np.sqrt(u)
            points = (1 - u) * a[chosen] + u * (1 - v) * b[chosen] + u * v * c[chosen]
            points -= points.mean(axis=0)
            points /= np.linalg.norm(points, axis=1).max()
            yield path.parent.name, points.astype(np.float32), np.array([label], np.uint8)


def write_shards(samples: Iterator[Sample], out: Path) -> dict[str, int]:
    out.mkdir()
    counts = {"train": 0, "test": 0}
    waiting: dict[str, list[Sample]] = {split: [] for split in counts}

    def flush(split: str) -> None:
        with h5py.File(out / f"{split}{counts[split] // SAMPLES_PER_SHARD}.h5", "w") as shard:
            shard["data"] = np.stack([data for _, data, _ in waiting[split]])
            shard["label"] = np.stack([label for _, _, label in waiting[split]])
        counts[split] += len(waiting[split])
        waiting[split].clear()

    for sample in samples:
        waiting[sample[0]].append(sample)
        if len(waiting[sample[0]]) == SAMPLES_PER_SHARD:
            flush(sample[0])
    for split in counts:
        if waiting[split]:
            flush(split)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kind", choices=("scenes", "shapes"))
    add("source", type=Path)
    add("--out", type=Path, required=True)
    add("--points", type=int, required=True)
    add("--block-size", type=float)
    add("--stride", type=float)
    add("--test-area", type=int)
    options = parser.parse_args()
    make = scenes if options.kind == "scenes" else shapes
    counts = write_shards(make(options, np.random.default_rng(0)), options.out)
    print(json.dumps({"samples": counts}))


if __name__ == "__main__":
    main()
