"""Times one command that prepares a data set."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    seconds: float
    processor_seconds: float
    peak_bytes: int
    samples: tuple[int, int]
    """For training, and for testing."""


def run_once(command: Sequence[str | Path], out: Path) -> Run:
    """A child's peak memory starts from its parent's, so this process must never import NumPy."""
    words = [*map(str, command), "--out", str(out)]
    os.sync()  # Or the command would share the disk with what was written before it.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=output, stderr=errors) as child:
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise BenchmarkError(f"{shlex.join(words)} failed:\n{errors.read()}")
        try:
            samples = json.load(output)["samples"]
            counts = samples["train"], samples["test"]
        except (ValueError, KeyError, TypeError) as error:
            raise BenchmarkError(f"{shlex.join(words)} printed no sample counts") from error
    shutil.rmtree(out)
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, counts)


def fastest(command: Sequence[str | Path], out: Path, repeats: int) -> Run:
    return min((run_once(command, out) for _ in range(repeats)), key=lambda run: run.seconds)
