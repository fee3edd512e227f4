"""The samples that differ from a plain PyTorch script by one line."""

import re
import runpy
import sys

import pytest

import overspill

SAMPLES = ["unet_dice", "simclr", "dgcnn_smoothed"]
pytestmark = pytest.mark.filterwarnings("error:the batch cannot be cut")


@pytest.fixture
def figures(pytestconfig, monkeypatch, capsys):
    def run(sample, *words):
        monkeypatch.setattr(sys, "argv", [sample, *words])
        runpy.run_path(f"{pytestconfig.rootpath}/samples/{sample}.py", run_name="__main__")
        return [float(one) for one in re.findall(r"\d+\.\d+", capsys.readouterr().out)]

    return run


def test_a_step_of_the_u_net_is_that_of_the_plain_script(figures, monkeypatch):
    wrapped = figures("unet_dice", "--steps", "1")
    monkeypatch.setattr(overspill, "wrap", lambda model, **_: model)
    assert wrapped == pytest.approx(figures("unet_dice", "--steps", "1"), abs=5e-3)


@pytest.mark.full
@pytest.mark.parametrize("sample", SAMPLES)
def test_each_learns_its_task(figures, sample):
    assert figures(sample)[-1] > 0.8
