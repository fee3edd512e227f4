"""The memory that preparing takes at ten times the files, and the time to read a slab.

Usage: large_sets.py OVERSPILL
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

import overspill

RANDOM = np.random.default_rng(0)
# A child inherits its parent's peak, so a small process starts it.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_pair(folder: Path, kind: str) -> str:
    """Returns the files' extension."""
    if kind == "images":
        Image.fromarray(RANDOM.integers(0, 256, (256, 256, 3), np.uint8)).save(folder / "x.png")
        Image.fromarray(RANDOM.integers(0, 4, (256, 256), np.uint8)).save(folder / "y.png")
        return ".png"
    for name, greatest in (("x", 1000), ("y", 3)):
        voxels = RANDOM.integers(0, greatest, (160, 160, 160), np.int16)
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(folder / f"{name}.nii")
    return ".nii"


def peak_mebibytes(program: str, folder: Path, kind: str, count: int) -> int:
    extension = write_pair(folder, kind)
    for name in "xy":
        (folder / f"{name}{count}").mkdir()
        for number in range(count):
            link = folder / f"{name}{count}" / f"{number}{extension}"
            link.symlink_to(folder / f"{name}{extension}")
    words = ["prepare", kind, f"x{count}", "--masks", f"y{count}", "--out", kind, "--overwrite"]
    line = [sys.executable, "-c", PEAK, program, *words]
    return int(subprocess.run(line, cwd=folder, check=True, capture_output=True).stdout) >> 10


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for what, few in (("images", 200), ("volumes", 8)):
            command = str(Path(sys.argv[1]).resolve())
            peaks = [peak_mebibytes(command, Path(scratch), what, n) for n in (few, 10 * few)]
            print(f"{few} and {10 * few} {what} with masks: {peaks[0]} and {peaks[1]} MiB")
        volumes = overspill.data.open(Path(scratch, "volumes"))
        slab = min(timeit.repeat(lambda: volumes.slab(3, 72, 88), number=1, repeat=20))
        whole = min(timeit.repeat(lambda: volumes[3], number=1, repeat=20))
        print(f"16 of 160 slices: {1000 * slab:.1f} ms, and all {1000 * whole:.1f} ms")
