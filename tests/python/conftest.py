import os
import subprocess
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("agreement", "loops")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_configure(config):
    torch.set_num_threads(1)  # Its idle threads would spin on the cores that the runtime needs.
    # Many tests compare a trainer with its untrained model. test_sync.py makes this an error.
    config.addinivalue_line("filterwarnings", "ignore:the model .* its weights are stale")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if "full" not in item.keywords]


@pytest.fixture(autouse=True)
def _seeded_and_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture
def command():
    """Runs `overspill` or another of the build's programs."""

    def run(*words, program="overspill", status=0):
        path = Path(__file__).parents[2] / "build" / "bin" / program
        done = subprocess.run([path, *map(str, words)], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    return run
