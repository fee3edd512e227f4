"""Training on several ranks: measured on CPU cores, and simulated for cards.

Usage: ranks.py OVERSPILL
"""

import json
import statistics
import subprocess
import sys
import tempfile
from typing import Any

WORKLOADS = {"resnet18": ("224x224x3", 16), "dgcnn-seg": ("4096x9", 4)}
ROUNDS = 3
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "core:overload-allowed"]
LOCAL = ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]


def start(*words: object) -> subprocess.Popen[str]:
    line = [*map(str, words), "--json"]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def result(process: subprocess.Popen[str]) -> Any:
    output = json.loads(process.communicate()[0])
    if process.returncode:
        raise RuntimeError(output["error"])
    return output


def measure(program: str, model: str) -> None:
    """Two runs side by side exchange nothing, so they show what the cores cost each other."""
    shape, share = WORKLOADS[model]
    speed_ups, ceilings, hidden = [], [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            line = [program, "profile", "--model", model, "--input-shape", shape, "--steps", 5]
            line += ["--device", "cpu", "--batch-size"]
            one = result(start("taskset", "-c", 0, *line, share, "--out", f"{folder}/one"))
            two = result(
                start(*MPIRUN, *LOCAL, "-n", 2, *line, 2 * share, "--out", f"{folder}/two")
            )
            pair = [start("taskset", "-c", c, *line, share, "--out", f"{folder}/{c}") for c in "01"]
            apart = max(result(process)["step_seconds"] for process in pair)
        speed_ups.append(2 * one["step_seconds"] / two["step_seconds"])
        ceilings.append(2 * one["step_seconds"] / apart)
        hidden.append(two["hidden_collective_fraction"])
    medians = map(statistics.median, (speed_ups, ceilings, hidden))
    print("| {} | {} | {:.2f} | {:.2f} | {:.0%} |".format(model, share, *medians), flush=True)


def simulate(program: str) -> None:
    line = [
        program,
        "plan",
        "--model",
        "tsn-resnet50",
        "--input-shape",
        "7x224x224x3",
        "--classes",
        "6",
    ]
    line += ["--machine", "rtx2080", "--host-memory", "16GiB"]
    alone = result(start(*line, "--batch-size", 50))["predicted_seconds"]
    for ranks in (2, 4, 8, 16, 32, 64):
        plan = result(start(*line, "--batch-size", 50 * ranks, "--ranks", ranks))
        own = plan["recompute_seconds"] + plan["copy_delay_seconds"]
        print(
            f"| {ranks} | {alone / plan['predicted_seconds']:.1%} | {1000 * own:.0f} ms "
            f"| {1000 * plan['collective_delay_seconds']:.0f} ms |",
            flush=True,
        )


if __name__ == "__main__":
    print("Measured on the CPU, at one core a rank")
    print("| Model | Share | Two ranks | Two separate runs | Collectives hidden |")
    for name in WORKLOADS:
        measure(sys.argv[1], name)
    print("Simulated: tsn-resnet50 at 50 clips on each RTX 2080")
    print("| Cards | Speed of each | Recomputation and copies add | Collectives add |")
    simulate(sys.argv[1])
