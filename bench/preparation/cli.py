"""Times `overspill prepare` beside plain NumPy scripts, and on ten times the files."""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from preparation.timing import BenchmarkError, Run, fastest

HERE = Path(__file__).resolve().parent
COPIES = 10
HEADINGS = (
    *("Job", "Input", "Samples", "NumPy", "Overspill", "Speed-up", "In processor time"),
    *(f"{COPIES}x the files: time", f"{COPIES}x the files: peak memory"),
)


@dataclass(frozen=True)
class Job:
    kind: str
    unit: str
    """What an item is called, and the option that counts them."""
    items: str
    """The pattern that finds them."""
    options: str


JOBS = (
    Job("scenes", "rooms", "*/*", "--points 4096 --block-size 1 --stride 0.5 --test-area 2"),
    Job("shapes", "meshes", "*/*/*", "--points 2048"),
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("preparation", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--overspill", type=Path, default="build/bin/overspill", help="default: %(default)s")
    add("--rooms", type=int, default=4, help="of a million points each (default: %(default)s)")
    add("--meshes", type=int, default=1000, help="default: %(default)s")
    add("--repeats", type=int, default=2, help="the fastest run counts (default: %(default)s)")
    add("--only", choices=[job.kind for job in JOBS])
    return parser


def multiply(job: Job, source: Path, target: Path) -> None:
    """Hard-links every room or mesh under several names."""
    for item in source.glob(job.items):
        for copy in range(COPIES):
            link = (target / item.relative_to(source)).with_stem(f"{item.stem}{copy}")
            link.parent.mkdir(parents=True, exist_ok=True)
            if item.is_dir():
                shutil.copytree(item, link, copy_function=os.link)
            else:
                link.hardlink_to(item)


def require_samples(job: Job, run: Run, expected: tuple[int, ...]) -> None:
    if run.samples != expected:
        raise BenchmarkError(
            f"prepare {job.kind} made {run.samples} training and test samples, "
            f"but NumPy's count is {expected}"
        )


def measure(job: Job, options: argparse.Namespace, folder: Path) -> tuple[str, ...]:
    """One row of the table."""
    source, larger, out = folder / "raw", folder / "larger", folder / "out"
    count = getattr(options, job.unit)
    subprocess.run(
        [sys.executable, HERE / "synthetic.py", job.kind, source, str(count)], check=True
    )
    size = sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
    multiply(job, source, larger)

    def time_overspill(raw: Path) -> Run:
        command = [options.overspill, "prepare", job.kind, raw, *job.options.split(), "--json"]
        return fastest(command, out, options.repeats)

    ours = time_overspill(source)
    script: list[str | Path] = [sys.executable, HERE / "baseline.py", job.kind, source]
    theirs = fastest([*script, *job.options.split()], out, options.repeats)
    require_samples(job, ours, theirs.samples)
    scaled = time_overspill(larger)
    require_samples(job, scaled, tuple(COPIES * samples for samples in theirs.samples))
    return (
        f"`prepare {job.kind}`",
        f"{count:,} {job.unit}, {size / 2**20:.0f} MiB",
        f"{sum(ours.samples):,}",
        f"{theirs.seconds:.2f} s",
        f"{ours.seconds:.2f} s",
        f"{theirs.seconds / ours.seconds:.1f}x",
        f"{theirs.processor_seconds / ours.processor_seconds:.1f}x",
        f"{scaled.seconds / ours.seconds:.1f}x",
        f"{scaled.peak_bytes / ours.peak_bytes:.2f}x ({scaled.peak_bytes / 2**20:.0f} MiB)",
    )


def print_row(cells: tuple[str, ...]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if not options.overspill.is_file() or not os.access(options.overspill, os.X_OK):
        parser.error(f"{options.overspill} is not a program; build it, or give --overspill")
    options.overspill = options.overspill.resolve()
    if options.rooms < 2 or options.meshes < 10 or options.repeats < 1:
        parser.error("it takes at least 2 rooms, 10 meshes and 1 repeat")
    try:
        numpy, h5py = map(importlib.metadata.version, ("numpy", "h5py"))
    except importlib.metadata.PackageNotFoundError as error:
        parser.error(f"{sys.executable} has no {error.name}")

    print_row(HEADINGS)
    print_row(("---",) * len(HEADINGS))
    try:
        for job in JOBS:
            if options.only in (None, job.kind):
                with tempfile.TemporaryDirectory(prefix="overspill-preparation-") as folder:
                    print_row(measure(job, options, Path(folder)))
    except (BenchmarkError, subprocess.CalledProcessError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    print(
        f"\nThe fastest of {options.repeats}, from start to exit, with the input in the page cache."
        f"\nOverspill has {len(os.sched_getaffinity(0))} cores. The script, on NumPy {numpy} and"
        f" h5py {h5py}, uses one."
    )
    return 0
