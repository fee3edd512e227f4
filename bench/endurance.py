"""Resident memory over 5,000 out-of-core steps, with checkpoints and evaluation as in a long run.

Usage: endurance.py OVERSPILL
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

STEPS = 5000
FLAGS = (
    "--model dgcnn-seg --k 4 --batch-size 8 --tile 2 --device-memory 8MiB --lr 0.01"
    f" --steps {STEPS} --checkpoint-every 100 --data . --out run"
)


def write_clouds(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, count in (("train.h5", 400), ("test.h5", 20)):
        with h5py.File(folder / name, "w") as shard:
            shard["data"] = points = random.normal(size=(count, 32, 3)).astype(np.float32)
            shard["label"] = (points[..., 0] > 0).astype(np.uint8)


def resident_mebibytes(process: int) -> float:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * 4096 / 2**20


def main(overspill: Path) -> int:
    by_fifth: dict[int, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        write_clouds(Path(scratch))
        log = Path(scratch, "run/metrics.jsonl")
        command = [str(overspill.resolve()), "train", *FLAGS.split()]
        with subprocess.Popen(
            command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as run:
            while run.poll() is None:
                steps = log.read_bytes().count(b"\n") if log.exists() else 0
                if 100 < steps < STEPS:
                    by_fifth.setdefault(steps * 5 // STEPS, []).append(resident_mebibytes(run.pid))
                time.sleep(0.2)
    if run.returncode != 0:
        print(f"training failed, with status {run.returncode}", file=sys.stderr)
        return 1
    medians = [float(np.median(samples)) for samples in by_fifth.values()]
    print("median resident MiB in each fifth of the run:", *(f"{size:.1f}" for size in medians))
    print(f"last over first: {medians[-1] / medians[0]:.3f}")
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
