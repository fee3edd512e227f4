"""Times Overspill through `overspill-bench time`."""

import json
import subprocess
from pathlib import Path

from versus.results import Failure, Measurement, Outcome, Settings
from versus.workloads import Workload


def time_overspill(bench: Path, work: Workload, budget: int | None, settings: Settings) -> Outcome:
    command = [bench, "time", work.model, work.batch, "x".join(map(str, work.shape)), work.classes]
    command += ["--device", settings.device, "--steps", settings.steps]
    command += ["--precision", settings.precision]
    if budget:
        command += ["--device-memory", budget]
    if settings.link_bandwidth:
        command += ["--link-bandwidth", settings.link_bandwidth]
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=False)
    if done.returncode:
        return Failure.ERROR
    figures = json.loads(done.stdout)
    return Measurement(figures["seconds"], figures["device_bytes"], figures["host_bytes"])
