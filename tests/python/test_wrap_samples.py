"""The samples that differ from a plain PyTorch script by one line."""

import re
import runpy
import sys

import h5py
import pytest
import torch

import overspill

SAMPLES = ["unet_dice", "simclr", "dgcnn_smoothed", "monai_unet"]
pytestmark = pytest.mark.filterwarnings("error:the batch cannot be cut")


@pytest.fixture
def figures(pytestconfig, monkeypatch, capsys):
    def run(sample, *words):
        monkeypatch.setattr(sys, "argv", [sample, *words])
        runpy.run_path(f"{pytestconfig.rootpath}/samples/{sample}.py", run_name="__main__")
        return [float(one) for one in re.findall(r"\d+\.\d+", capsys.readouterr().out)]

    return run


@pytest.mark.parametrize("sample", ["unet_dice", "monai_unet"])
def test_a_step_of_a_u_net_is_that_of_the_plain_script(figures, monkeypatch, sample):
    wrapped = figures(sample, "--steps", "1")
    monkeypatch.setattr(overspill, "wrap", lambda model, **_: model)
    assert wrapped == pytest.approx(figures(sample, "--steps", "1"), abs=5e-3)


@pytest.mark.full
@pytest.mark.parametrize("sample", SAMPLES)
def test_each_learns_its_task(figures, sample):
    assert figures(sample)[-1] > 0.8


def test_pointnet2_learns_to_tell_flat_clouds_from_round_ones(figures, tmp_path):
    labels = torch.arange(32) % 2
    for split in ("train", "test"):
        clouds = torch.rand(32, 32, 3)
        clouds[:, :, 2] *= labels[:, None]
        with h5py.File(tmp_path / f"{split}0.h5", "w") as shard:
            shard["data"], shard["label"] = clouds.numpy(), labels.numpy()
    *losses, _ = figures("pointnet2", str(tmp_path), "--epochs", "5")
    assert losses[-1] < losses[0] / 2
