"""overspill.export, and the command on what it writes."""

import json
import os

import h5py
import pytest
import torch
import zoo
from agreement import Computes, eager_step, step_error, trainer_for
from safetensors.torch import load_file, save_file
from torch import nn

import overspill

ONE_PLAIN_STEP = [
    "--steps",
    1,
    "--lr",
    1,
    "--momentum",
    0,
    "--no-shuffle",
    "--tile",
    2,
    "--no-measure",
]


def write_data(path, data, labels):
    with h5py.File(path, "w") as file:
        file["data"], file["label"] = data.numpy(), labels.numpy()
    return path


def segmenter():
    body = nn.Sequential(
        nn.Conv1d(2, 4, 3, 2, 1), nn.BatchNorm1d(4), nn.GELU(), nn.ConvTranspose1d(4, 3, 2, 2)
    )
    model = Computes(lambda m, x: m.body(x), body=body, tied=body[1], unused=nn.BatchNorm1d(2))
    model.register_buffer("mask", torch.tensor([0, -torch.inf]))
    return model


def test_a_grouped_convolution_is_one_node(command, tmp_path):
    body = nn.Sequential(nn.Conv2d(8, 16, 3, groups=4), nn.ConvTranspose2d(16, 4, 2, 2, groups=2))
    overspill.export(body, torch.randn(1, 8, 5, 5), tmp_path / "own")
    printed = command("plan", "--model", tmp_path / "own", "--print-graph", "decompose")
    assert printed.count("conv2d(") == 2
    assert "concat(" not in printed


def test_the_command_trains_evaluates_and_resumes_an_exported_model(command, tmp_path):
    model, x, y = segmenter(), torch.randn(5, 2, 24), torch.randint(3, (5, 24))
    file, run = tmp_path / "own.safetensors", tmp_path / "run"
    overspill.export(model, x[:1], file)
    assert json.loads(command("plan", "--model", file, "--json"))["tasks"] > 0
    data = write_data(tmp_path / "train.h5", x.mT, y)
    command("train", "--model", file, "--data", data, "--out", run, *ONE_PLAIN_STEP)
    trained = load_file(run / "model.safetensors")
    start = {name: tensor for name, tensor in model.state_dict().items() if name != "mask"}
    expected = eager_step(model, x, y)[1]
    assert step_error(start, expected, trained) < 1e-4
    model.load_state_dict(trained, strict=True)

    moved = file.rename(tmp_path / "moved.safetensors")
    command("predict", "--run", run, "--out", tmp_path / "logits.h5")
    with h5py.File(tmp_path / "logits.h5") as predicted:
        torch.testing.assert_close(torch.from_numpy(predicted["logits"][()]), model.eval()(x).mT)
        assert predicted.attrs["overspill_version"] == 1
    resumed = command("train", "--resume", "--out", run, "--model", moved, "--steps", 3, "--json")
    assert json.loads(resumed)["steps"] == 3


def test_the_command_trains_a_unet_on_labelled_pixels(command, tmp_path):
    model, x, y = zoo.UNet(3, 4, 1), torch.randn(5, 3, 6, 8), torch.randint(3, (5, 6, 8))
    file, run = tmp_path / "unet.safetensors", tmp_path / "run"
    overspill.export(model, x, file)
    data = write_data(tmp_path / "train.h5", x.permute(0, 2, 3, 1), y)
    command("train", "--model", file, "--data", data, "--out", run, *ONE_PLAIN_STEP)
    trained = load_file(run / "model.safetensors")
    assert step_error(model.state_dict(), eager_step(model, x, y)[1], trained) < 1e-3
    model.load_state_dict(trained)
    guesses = model.eval()(x).argmax(1)
    scores = json.loads(command("eval", "--run", run, "--json"))
    assert scores["accuracy"] == pytest.approx((guesses == y).double().mean().item())
    command("predict", "--run", run, "--out", tmp_path / "labels.h5")
    with h5py.File(tmp_path / "labels.h5") as predicted:
        assert predicted["label"][()].tolist() == guesses.tolist()


def test_the_command_updates_a_norm_beside_the_output(command, tmp_path):
    model = Computes(
        lambda m, x: (m.side(x.tanh()), m.head(x))[1],
        side=nn.BatchNorm1d(2),
        head=nn.Conv1d(2, 3, 1),
    )
    x, y = torch.randn(5, 2, 24) + 1, torch.randint(3, (5, 24))
    overspill.export(model, x, tmp_path / "own")
    data, run = write_data(tmp_path / "train.h5", x.mT, y), tmp_path / "run"
    command("train", "--model", tmp_path / "own", "--data", data, "--out", run, *ONE_PLAIN_STEP)
    trained, expected = load_file(run / "model.safetensors"), eager_step(model, x, y)[1]
    torch.testing.assert_close(trained, dict(expected), rtol=1e-4, atol=1e-6, check_dtype=False)


def test_paths_that_are_not_utf8_keep_their_bytes(tmp_path, monkeypatch):
    folder, model, x = tmp_path / os.fsdecode(b"caf\xe9"), nn.Linear(3, 2), torch.randn(2, 3)
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(folder))
    trainer = trainer_for(model, x, measure=True)
    with pytest.raises(OSError) as absent:
        trainer.save_checkpoint(folder / "absent" / "saved")
    folder.mkdir(exist_ok=True)
    trainer.save_checkpoint(folder / "saved")
    trainer.load_checkpoint(str(folder / "saved"))
    overspill.export(model, x, folder / "own")
    assert {b"saved", b"own"} <= set(os.listdir(os.fsencode(folder)))  # noqa: PTH208
    (folder / "text").write_text("This is no checkpoint.")
    with pytest.raises(ValueError) as damaged:
        trainer.load_checkpoint(folder / "text")
    assert all(str(folder) in str(caught.value) for caught in (absent, damaged))


def test_a_file_that_does_not_suit_is_named(command, tmp_path):
    file, weights = tmp_path / "own.safetensors", tmp_path / "weights.safetensors"
    overspill.export(segmenter(), torch.randn(2, 2, 24), file)
    save_file({"weight": torch.ones(1)}, weights)
    cut = tmp_path / "cut.safetensors"
    cut.write_bytes(file.read_bytes()[:-40])
    for message, flags in [
        (
            "exported for samples of [2, 24], but these are [8, 8, 2]",
            [file, "--input-shape", "8x8x2"],
        ),
        ("was exported with 3 classes", [file, "--classes", 4]),
        ("was exported with no dropout", [file, "--dropout", 0.5]),
        ("holds weights, but no model", [weights]),
        ("cut short", [cut]),
        ("there is no file", [tmp_path / "absent"]),
    ]:
        assert message in command("plan", "--model", *flags, status=2)


def test_the_general_operators_agree_on_the_stand_in_for_cuda(command, tmp_path, pytestconfig):
    if not (pytestconfig.rootpath / "build" / "bin" / "overspill-cuda-sim").exists():
        pytest.skip("built without CUDA")

    def forward(m, x):
        x = nn.functional.interpolate(m.grow(m.depthwise(x)), (3, 8), mode="bilinear")
        x = m.lstm(m.gru(nn.functional.pad(x, (1, 2)).flatten(1, 2).mT)[0])[0]
        x = m.encoder(x + m.table(x.argmax(2)))
        return m.head(x[:, [0, 3, 3]].mean(1))

    model = Computes(
        forward,
        depthwise=nn.Conv2d(4, 4, 3, groups=4),
        grow=nn.ConvTranspose2d(4, 2, 2, 2),
        gru=nn.GRU(6, 5, batch_first=True, bidirectional=True),
        lstm=nn.LSTM(10, 8, batch_first=True),
        table=nn.Embedding(8, 8),
        encoder=nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True),
        head=nn.Linear(8, 3),
    )
    x, y = torch.randn(5, 4, 5, 6), torch.randint(3, (5,))
    overspill.export(model, x, tmp_path / "own")
    flags = [
        "--model",
        tmp_path / "own",
        "--data",
        write_data(tmp_path / "train.h5", x.permute(0, 2, 3, 1), y),
        *ONE_PLAIN_STEP,
    ]
    flags += ["--device", "cuda"]
    plan = json.loads(command("plan", *flags, "--json", program="overspill-cuda-sim"))
    least = plan["minimum_device_bytes"]
    command(
        "train",
        *flags,
        "--device-memory",
        least,
        "--out",
        tmp_path / "run",
        program="overspill-cuda-sim",
    )
    trained = load_file(tmp_path / "run" / "model.safetensors")
    assert step_error(model.state_dict(), eager_step(model, x, y)[1], trained) < 1e-4
