"""Step time against device memory, with one panel for each workload."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from versus.results import Comparison, Failure, Measurement, Mode
from versus.sizes import GIB, MIB, format_bytes

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
OVERSPILL_STYLE = {"color": "#D55E00", "marker": "o"}
PYTORCH_STYLES = {
    Mode.EAGER: {"color": "#0072B2", "marker": "s"},
    Mode.AUTOCAST: {"color": "#E69F00", "marker": "X"},
    Mode.COMPILED: {"color": "#56B4E9", "marker": "P"},
    Mode.CHECKPOINTED: {"color": "#009E73", "marker": "^"},
    Mode.SAVE_ON_CPU: {"color": "#CC79A7", "marker": "D"},
}


def draw_panel(axes: Axes, comparison: Comparison) -> None:
    runs = [("Overspill", OVERSPILL_STYLE, run) for run in comparison.overspill.values()]
    for mode, run in comparison.pytorch.items():
        runs.append((f"PyTorch {mode.value}", PYTORCH_STYLES[mode], run))
    measured = [run for _, _, run in runs if isinstance(run, Measurement)]
    most = max((run.device_bytes for run in measured), default=MIB)
    slowest = max((run.seconds for run in measured), default=1.0)
    unit, unit_name = (GIB, "GiB") if most >= 2 * GIB else (MIB, "MiB")

    # The figures go in a legend under the panel, since labels on close points would overlap.
    for name, style, run in runs:
        if isinstance(run, Failure):
            axes.plot([], [], linestyle="", label=f"{name}: {run.value}")
            continue
        label = f"{name}: {run.seconds:.3f} s in {format_bytes(run.device_bytes)}"
        if run.host_bytes:
            label += f" + {format_bytes(run.host_bytes)} on the host"
        axes.plot(run.device_bytes / unit, run.seconds, linestyle="", ms=9, label=label, **style)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.22), frameon=False, borderaxespad=0)
    axes.set_title(comparison.work.title, fontweight="bold")
    axes.set(xlim=(0, 1.1 * most / unit), xlabel=f"Device memory ({unit_name})")
    axes.set(ylim=(0, 1.15 * slowest), ylabel="Step time (s)")
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)


def write_plot(comparisons: Sequence[Comparison], hardware: str, path: Path) -> None:
    columns = 2 if len(comparisons) <= 4 else 3
    rows = -(-len(comparisons) // columns)
    with matplotlib.rc_context({"font.size": 9, "svg.fonttype": "none"}):
        figure = Figure(figsize=(4.8 * columns, 3.4 * rows + 0.7), layout="constrained")
        figure.suptitle("Step time against memory: lower left is better", fontsize=13)
        figure.supxlabel(hardware, fontsize=8, color="0.35")
        grid = figure.add_gridspec(rows, min(columns, len(comparisons)), hspace=0.06)
        for index, comparison in enumerate(comparisons):
            draw_panel(figure.add_subplot(grid[index]), comparison)
        figure.savefig(path)
