"""Operators without a kernel, which PyTorch runs a tile at a time."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, check_step, trainer_for
from loops import check_model, tiled
from torch import nn
from torchvision.ops import deform_conv2d

import overspill

pytestmark = [
    pytest.mark.filterwarnings("ignore:Overspill has no kernel"),
    pytest.mark.filterwarnings("error:the batch cannot be cut"),
]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context, slope):
        return -context.factor * slope, None


class InNumPy(torch.autograd.Function):
    fails_in = None

    @staticmethod
    def forward(context, x, weight):
        if InNumPy.fails_in == "forward":
            raise KeyError("the user's own")
        context.save_for_backward(x, weight)
        return torch.from_numpy(np.sin(x.detach().numpy())) * weight, (x > 0).long()

    @staticmethod
    def backward(context, slope, _):
        if InNumPy.fails_in == "backward":
            raise KeyError("the user's own")
        x, weight = context.saved_tensors
        return slope * x.cos() * weight, (slope * x.sin()).sum((0, 1, 2))


class Centred(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return torch.from_numpy(x.detach().numpy() - x.detach().numpy().mean(0))

    @staticmethod
    def backward(_, slope):
        return slope - slope.mean(0)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(context, slope):
        x, weight = context.saved_tensors
        return slope * weight, (slope * x).sum((0, 1, 2)).clamp(-0.1, 0.1)


@torch.library.custom_op("tests::relu", mutates_args=())
def namesake(x: torch.Tensor) -> torch.Tensor:
    """It has the name of one of ATen's, and no rule for its shapes."""
    return x.sin()


namesake.register_autograd(
    lambda ctx, slope: slope * ctx.saved_tensors[0].cos(),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

reverse = Reversed.apply
MIDDLES = {
    "aten.lgamma": lambda _, x: (x.abs() + 1).lgamma(),
    "aten.cummax": lambda _, x: sum(x.cummax(2)),
    "aten.fft_rfft2": lambda _, x: torch.fft.irfft2(torch.fft.rfft2(x) ** 2, x.shape[2:]) / 9,
    "aten.max_pool2d": lambda _, x: F.max_pool2d(x, 2, 1, 1, 2),
    "aten.cumprod": lambda _, x: (
        x.permute(2, 0, 1, 3).flatten(0, 1).cumprod(1).view(6, -1, 2, 6).permute(1, 2, 0, 3)
    ),
    "aten.digamma_": lambda _, x: (x.abs() + 1).digamma_(),
    "torchvision.deform_conv2d": lambda m, x: deform_conv2d(x, x.tanh(), m.filters),
    "Reversed": lambda _, x: reverse(x, 0.5) + x.sin(),
    "InNumPy": lambda m, x: sum(InNumPy.apply(x, m.scales)),
    "tests.relu": lambda _, x: namesake(x),
    "aten.matrix_exp": lambda m, x: x @ (m.scales[:, None] * m.scales / 9).matrix_exp(),
}


def around(middle):
    return Computes(
        lambda m, x: m.last(middle(m, m.first(x))).mean((2, 3)),
        first=nn.Sequential(nn.Conv2d(3, 2, 3, bias=False), nn.BatchNorm2d(2)),
        last=nn.Conv2d(2, 4, 3),
        filters=torch.randn(2, 2, 1, 1),
        scales=torch.randn(6),
    )


def batch():
    return torch.randn(5, 3, 8, 8), torch.randint(4, (5,))


@pytest.mark.parametrize("name", MIDDLES)
def test_it_trains_as_in_pytorch_through_both_front_ends(name):
    with pytest.warns(UserWarning, match=rf"{name} \(about \d+% of a step\)") as warned:
        trainer = check_step(around(MIDDLES[name]), *batch())
    assert sum("no kernel" in str(one.message) for one in warned) == 1
    assert name in trainer.plan["host_operators"]
    check_model(lambda: around(MIDDLES[name]), lambda: batch()[:1])


def test_the_bits_are_the_same_under_any_budget_and_16_bits_work():
    model, (x, y) = around(MIDDLES["InNumPy"]), batch()
    least = trainer_for(model, x, tile=2).plan["minimum_device_bytes"]
    states = []
    for options in ({}, {"device_memory": least}, {"precision": "bf16"}):
        trainer = trainer_for(model, x, tile=2, **options)
        trainer.step(x, y)
        states.append(trainer.state_dict())
    torch.testing.assert_close(states[1], states[0], rtol=0, atol=0)
    torch.testing.assert_close(states[2], states[0], rtol=0, atol=0.03)


def test_wrap_warns_once_and_lists_what_follows_the_last_layer_too():
    inner = around(MIDDLES["aten.lgamma"])
    model = tiled(Computes(lambda m, x: m.inner(x).cumprod(1), inner=inner))
    with pytest.warns(UserWarning, match="aten.lgamma") as warned:
        for samples in (5, 5, 3):
            model(batch()[0][:samples]).sum().backward()
    assert len(warned) == 1
    assert model.plan["host_operators"] == ["aten.cumprod", "aten.lgamma"]
    with pytest.raises(overspill.UnsupportedModelError, match=r"aten\.cumprod"):
        tiled(
            Computes(lambda m, x: m.fc(x).cumprod(1), fc=nn.Linear(8, 2)),
            batch()[0],
            fallback=False,
        )


@pytest.mark.parametrize("name", ["aten.lgamma", "Reversed", "tests.relu"])
def test_they_are_refused_by_name_without_the_fallback_and_by_export(name, tmp_path):
    export = partial(overspill.export, path=tmp_path / "model.safetensors")
    for refuse in (partial(trainer_for, fallback=False), partial(tiled, fallback=False), export):
        with pytest.raises(overspill.UnsupportedModelError, match=name):
            refuse(around(MIDDLES[name]), batch()[0])


@pytest.mark.parametrize(
    "middle", [lambda _, x: Centred.apply(x * x), lambda m, x: Clipped.apply(x, m.scales)]
)
def test_one_that_joins_samples_is_never_tiled(middle):
    build = partial(around, middle)
    with pytest.raises(overspill.UnsupportedModelError, match="ed across the samples"):
        trainer_for(build(), batch()[0])
    with pytest.warns(UserWarning, match="the batch cannot be cut"):
        check_model(build, lambda: batch()[:1])


@pytest.mark.parametrize("part", ["forward", "backward"])
def test_the_users_own_error_comes_through_and_spoils_nothing(part, monkeypatch):
    model, (x, y) = around(MIDDLES["InNumPy"]), batch()
    trainer, wrapped = trainer_for(model, x, tile=2), tiled(copy.deepcopy(model), x)
    with monkeypatch.context() as patch:
        patch.setattr(InNumPy, "fails_in", part)
        with pytest.raises(KeyError, match="the user's own"):
            wrapped(x).sum().backward()
        with pytest.raises(KeyError, match="the user's own"):
            trainer.step(x, y)
    if part == "forward":
        torch.testing.assert_close(trainer.state_dict(), model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(wrapped(x), model(x))
