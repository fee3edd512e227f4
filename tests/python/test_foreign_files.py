"""Files as h5py and PyTorch write them, read by the command."""

import json
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
VALUES = np.random.default_rng(0).integers(-2, 3, (4, 32, 3)).astype("f4")
TRAIN = "train --model dgcnn-cls --k 4 --steps 1 --device cpu --overwrite --out run --data"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    words = [ROOT / "build/bin/overspill", *command.split(), "--json"]
    return json.loads(subprocess.run(words, capture_output=True, check=False).stdout)


def shard(path, libver=None, **options):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("data", data=VALUES, **options)
        file["label"] = np.arange(4) % 2


def plain_loss():
    shard("plain.h5")
    return run(f"{TRAIN} plain.h5")["loss"]


def run_documented(word, **names):
    """Runs the block of docs/formats.md that has `word`."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.S)
    exec(next(block for block in blocks if word in block), names)


@pytest.mark.parametrize("compression", ["lzf", "gzip"])
def test_a_compressed_shard_gives_the_plain_ones_loss(compression):
    shard("a.h5", compression=compression, shuffle=True, fletcher32=True)
    assert run(f"{TRAIN} a.h5")["loss"] == plain_loss()


def test_a_filter_without_a_plug_in_is_named_with_its_remedies():
    with h5py.File("a.h5", "w") as file:
        options = {"chunks": VALUES.shape, "compression": 32099, "allow_unknown_filter": True}
        data = file.create_dataset("data", VALUES.shape, "f4", **options)
        data.id.write_direct_chunk((0, 0, 0), b"packed")
        file["label"] = np.arange(4) % 2
    assert re.search("a.h5.*filter 32099.*HDF5_PLUGIN_PATH.*h5py", run("inspect a.h5")["error"])


def test_a_newer_format_is_read_or_named_and_the_documented_copy_is_read():
    shard("a.h5", libver="latest", compression="gzip")
    result = run(f"{TRAIN} a.h5")
    assert result.get("loss") == plain_loss() or "newer format" in result["error"]
    run_documented("h5py.File", path="a.h5")
    assert run(f"{TRAIN} copy.h5")["loss"] == plain_loss()


@pytest.mark.parametrize("kind", ["virtual", "link", "external"])
def test_values_in_another_file_are_read_until_that_is_missing(kind):
    shard("part.h5")
    with h5py.File("all.h5", "w") as file:
        if kind == "virtual":
            layout = h5py.VirtualLayout(VALUES.shape, "f4")
            layout[:] = h5py.VirtualSource("part.h5", "data", VALUES.shape)
            file.create_virtual_dataset("data", layout)
        elif kind == "link":
            file["data"] = h5py.ExternalLink("part.h5", "data")
        else:
            file.create_dataset("data", data=VALUES, external="part.h5")
        file["label"] = np.arange(4) % 2
    assert run(f"{TRAIN} all.h5")["loss"] == plain_loss()
    h5py.File("part.h5", "w").close()
    assert "part.h5" in run(f"{TRAIN} all.h5")["error"]
    Path("part.h5").unlink()
    assert re.search("part.h5, which is missing", run(f"{TRAIN} all.h5")["error"])


def test_chunks_that_were_never_written_are_pointed_out():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", VALUES.shape, "f4", chunks=(1, 32, 3))[:3] = VALUES[:3]
        file["label"] = np.arange(4) % 2
    assert "only 3 of the 4 chunks" in run("inspect a.h5")["problems"][0]


def test_virtual_rows_without_a_source_are_pointed_out():
    shard("part.h5")
    with h5py.File("a.h5", "w") as file:
        layout = h5py.VirtualLayout((5, 32, 3), "f4")
        layout[:4] = h5py.VirtualSource("part.h5", "data", VALUES.shape)
        file.create_virtual_dataset("data", layout)
        file["label"] = np.arange(5) % 2
    assert "96 values of 'data' have no source" in run("inspect a.h5")["problems"][0]


def test_a_shape_past_its_own_limit_is_refused():
    shard("a.h5", compression="gzip")
    shape = np.array(VALUES.shape, "<u8")
    damaged = (shape | np.array([0, 1 << 30, 0], "<u8")).tobytes()
    Path("a.h5").write_bytes(Path("a.h5").read_bytes().replace(shape.tobytes(), damaged, 1))
    assert re.search("a.h5.*'data'", run("inspect a.h5")["error"])


def test_the_documented_conversion_reads_an_old_file_that_was_saved_on_a_card(monkeypatch):
    weight = torch.arange(6.0).reshape(2, 3).t()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        torch.save({"a": weight, "b": weight}, "m.t7", _use_new_zipfile_serialization=False)
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load("m.t7", weights_only=False)
    run_documented("torch.load", path="m.t7")
    assert all(torch.equal(load_file("weights.safetensors")[name], weight) for name in "ab")


def test_the_checksum_is_no_tensor_and_lasts_when_the_same_content_is_saved_again():
    plain_loss()
    weights = load_file("run/model.safetensors")
    assert not any("overspill" in name for name in weights)
    with safe_open("run/model.safetensors", "pt") as file:
        save_file(weights, "again.safetensors", file.metadata())
    assert run("inspect again.safetensors")["checksum"] == "matches"
    save_file(weights, "bare.safetensors")
    assert run("inspect bare.safetensors")["checksum"] == "none"
