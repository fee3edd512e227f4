"""Gives PyTorch its best showing: all the memory it wants and the faster of two weight layouts.

Each figure comes from a fresh process, because malloc reads its settings at start-up and because
running out of memory must not end the comparison. This process never holds memory on the card.
"""

import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from versus.results import Failure, Measurement, Mode, Outcome, Settings
from versus.workloads import Workload

LAYOUTS = ("contiguous_format", "channels_last")
# Without these, page faults make DGCNN take two to three times as long on the CPU.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}
# With these, resident memory follows the live tensors and not malloc's fragmentation.
RETURN_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(1 << 16), "MALLOC_TRIM_THRESHOLD_": str(1 << 16)}


def ask_worker(request: dict[str, Any], malloc: dict[str, str]) -> dict[str, Any] | Failure:
    search_path = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    done = subprocess.run(
        [sys.executable, "-m", "versus.worker", json.dumps(request)],
        env={**os.environ, **malloc, "PYTHONPATH": os.pathsep.join(filter(None, search_path))},
        stdout=subprocess.PIPE,
        check=False,
    )
    if done.returncode == -signal.SIGKILL:  # The kernel's answer when the host's memory runs out.
        return Failure.OUT_OF_MEMORY
    if done.returncode:
        return Failure.ERROR
    reply: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return Failure(reply["failure"]) if "failure" in reply else reply


def describe_pytorch(device: str) -> dict[str, Any] | Failure:
    """PyTorch's `version`, its `threads` and the name of its `card`, if any."""
    return ask_worker({"job": "describe", "device": device}, {})


def time_pytorch(work: Workload, mode: Mode, settings: Settings) -> Outcome:
    request = {"work": asdict(work), "mode": mode.value, **asdict(settings)}
    timings, failure = {}, Failure.OUT_OF_MEMORY
    for layout in LAYOUTS:
        reply = ask_worker({**request, "job": "time", "layout": layout}, KEEP_PAGES)
        if reply is Failure.ERROR:
            return reply
        if isinstance(reply, Failure):
            failure = reply
        else:
            timings[layout] = reply
    if not timings:
        return failure
    fastest = min(timings, key=lambda layout: timings[layout]["seconds"])
    memory: dict[str, Any] | Failure = timings[fastest]
    if settings.device == "cpu":
        memory = ask_worker({**request, "job": "weigh", "layout": fastest}, RETURN_PAGES)
    if isinstance(memory, Failure):
        return memory
    return Measurement(timings[fastest]["seconds"], memory["bytes"])
