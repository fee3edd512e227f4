"""TensorBoard reads a run's event files, and shows each step once after a resume."""

import json
import subprocess
import tarfile

import pytest
from conftest import PROGRAMS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_scalars_match_the_logs_after_going_back_a_checkpoint(tmp_path):
    with tarfile.open(PROGRAMS.parent / "share/version1.tar.gz") as archive:
        archive.extractall(tmp_path)
    run = tmp_path / "new"
    train = [PROGRAMS / "overspill", "train", "--model", "convnet", "--data", tmp_path / "data"]
    train += ["--batch-size", "8", "--checkpoint-every", "3", "--out", run, "--resume"]
    subprocess.run([*train, "--steps", "9"], check=True)
    max(run.glob("checkpoint-*")).unlink()
    subprocess.run([*train, "--steps", "200"], check=True)

    events = EventAccumulator(str(run)).Reload()
    for log, tag, key in [
        ("metrics", "train/loss", "loss"),
        ("metrics", "train/lr", "lr"),
        ("eval", "eval/miou", "miou"),
    ]:
        lines = [json.loads(line) for line in (run / f"{log}.jsonl").read_text().splitlines()]
        assert lines[-1]["step"] == 200
        assert [event.step for event in events.Scalars(tag)] == [line["step"] for line in lines]
        values = [event.value for event in events.Scalars(tag)]
        assert values == pytest.approx([line[key] for line in lines])
