import json
import shutil

import numpy as np
import pytest
from hta.trace_analysis import TraceAnalysis


def events_of(folder):
    return json.loads((folder / "trace.json").read_text())["traceEvents"]


def slices(events, category=None, name=""):
    return [
        e
        for e in events
        if e["ph"] == "X" and category in (None, e["cat"]) and e["name"].startswith(name)
    ]


def busy(some, clock):
    """At each tick of the clock, whether one of the slices runs."""
    ticks = np.zeros(len(clock), bool)
    for e in some:
        ticks[slice(*np.searchsorted(clock, [e["ts"], e["ts"] + e["dur"]]))] = True
    return ticks


def test_the_summary_follows_from_the_trace(profiled):
    folder, summary = profiled
    events = events_of(folder)
    steps = slices(events, name="ProfilerStep#")
    assert steps[0]["ts"] == 0
    clock = np.linspace(0, steps[-1]["ts"] + steps[-1]["dur"], 5_000_000)
    step = clock[-1] / 1e6 / len(steps)
    kernels, copies = slices(events, "kernel"), slices(events, "gpu_memcpy")
    computing, copying = busy(kernels, clock), busy(copies, clock)
    by_number = {e["args"]["correlation"]: e for e in copies}
    waits = [
        {
            "ts": before["ts"] + before["dur"],
            "dur": max(copy["ts"] + copy["dur"] - before["ts"] - before["dur"], 0),
        }
        for before, task in zip([{"ts": 0, "dur": 0}, *kernels], kernels, strict=False)
        if (copy := by_number.get(task["args"].get("awaits")))
    ]
    uploads = slices(events, name="Memcpy HtoD")
    expected = {
        "step_seconds": step,
        "compute_seconds": step * computing.mean(),
        "recompute_seconds": step
        * busy([e for e in kernels if e["args"]["recomputed"]], clock).mean(),
        "stall_seconds": step * (~computing).mean(),
        "copy_seconds": step * copying.mean(),
        "hidden_copy_fraction": (computing & copying).sum() / copying.sum(),
        "upload_bytes_per_second": 1e6
        * sum(e["args"]["bytes"] for e in uploads)
        / sum(e["dur"] for e in uploads),
    }
    for key, value in expected.items():
        assert value > 0
        assert summary[key] == pytest.approx(value, rel=0.02), key
    for_data = busy(slices(events, name="waiting for data"), clock) & ~computing & ~copying
    assert summary["data_stall_seconds"] == pytest.approx(
        step * for_data.mean(), rel=0.02, abs=1e-6
    )
    awaiting = step * (busy(waits, clock) & copying & ~computing).mean()
    assert (
        awaiting * 0.98
        <= summary["link_stall_seconds"]
        <= step * (copying & ~computing).mean() * 1.02
    )


def test_slices_are_launched_and_copies_point_to_their_consumers(profiled):
    events = events_of(profiled[0])
    launches = {e["args"]["correlation"]: e for e in slices(events, "cuda_runtime")}
    work = slices(events, "kernel") + slices(events, "gpu_memcpy")
    assert len(launches) == len(work)
    for e in work:
        launch = launches[e["args"]["correlation"]]
        assert launch["name"] == ("cudaLaunchKernel" if e["cat"] == "kernel" else "cudaMemcpyAsync")
        assert launch["ts"] <= e["ts"]
        assert e["tid"] == e["args"]["stream"] > 0
    ends = {e["id"]: e for e in events if e["ph"] == "f"}
    assert ends.keys() == {e["id"] for e in events if e["ph"] == "s"}
    for upload in slices(events, name="Memcpy HtoD"):
        end = ends[upload["args"]["correlation"]]
        assert end["tid"] == 1
        assert end["ts"] >= upload["ts"] + upload["dur"]
    assert {e["name"] for e in events if e["ph"] == "C"} == {"device memory", "host memory"}


def test_holistic_trace_analysis_agrees(profiled, tmp_path):
    folder, summary = profiled
    shutil.copy(folder / "trace.json", tmp_path)
    analysis = TraceAnalysis(trace_dir=str(tmp_path), include_last_profiler_step=True)
    theirs = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    total = 1e6 * summary["steps"]
    assert theirs["compute_time(us)"] == pytest.approx(total * summary["compute_seconds"], rel=0.02)
    # It splits our stall time by whether a copy is running.
    exposed = summary["copy_seconds"] * (1 - summary["hidden_copy_fraction"])
    margin = (
        0.01 * total * summary["step_seconds"]
    )  # It rounds to microseconds, and trims both ends.
    assert theirs["non_compute_time(us)"] == pytest.approx(total * exposed, abs=margin)
    assert theirs["idle_time(us)"] == pytest.approx(
        total * (summary["stall_seconds"] - exposed), abs=margin
    )


def test_names_stay_text(odd_names):
    assert any(
        e["args"]["layer"].startswith("</script>") for e in slices(events_of(odd_names), "kernel")
    )
