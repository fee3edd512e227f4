"""Two real processes under torchrun, on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from torch import nn

import overspill


def torchrun(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    script = Path(__file__).with_name("on_ranks.py")
    variables = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(overspill.__file__).parents[1])}
    return subprocess.run(
        [sys.executable, "-m", *launch, f"--master-port={port}", script, *arguments],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )


def test_two_ranks_train_as_one_process(tmp_path):
    done = torchrun(tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("how", ["ends", pytest.param("hangs", marks=pytest.mark.full)])
def test_a_lost_rank_is_named(tmp_path, how):
    done = torchrun(tmp_path, how)
    assert done.returncode != 0
    assert "RuntimeError: rank 1 has ended, hangs" in done.stderr


def test_distributed_needs_ranks():
    with pytest.raises(RuntimeError, match="torchrun"):
        overspill.wrap(nn.Linear(2, 2), distributed=True)
    with overspill.wrap(nn.Linear(2, 2)).no_sync():
        pass
