"""Layers on three axes, each beside PyTorch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, check_step, trainer_for, vary_norms
from loops import assert_same, gradients, tiled
from torch import nn

SMALL, LARGE = (5, 6, 7), (22, 24, 21)  # In a large one, a norm takes BatchNorm's kernels.


def unpooled(pool, unpool):
    def run(_, x):
        values, places = pool(x, 3, 2, 1, return_indices=True)
        return unpool(values, places, 3, 2, 1, output_size=x.shape[2:])

    return Computes(run)


LAYERS = {
    "convolution": lambda: nn.Conv3d(6, 4, 3, padding=1),
    "strided": lambda: nn.Conv3d(6, 4, (3, 2, 3), (2, 1, 3), (1, 0, 2)),
    "in space": lambda: nn.Conv3d(6, 4, (1, 3, 3), (1, 2, 2), (0, 1, 1)),
    "in time": lambda: nn.Conv3d(6, 4, (3, 1, 1), (2, 1, 1), (1, 0, 0)),
    "grouped": lambda: nn.Conv3d(6, 4, 3, groups=2),
    "depthwise": lambda: nn.Conv3d(6, 6, 3, padding=1, groups=6),
    "dilated": lambda: nn.Conv3d(6, 4, 3, padding=2, dilation=(2, 3, 2)),
    "uneven": lambda: nn.Conv3d(6, 4, 2, padding="same"),
    "reflected": lambda: nn.Conv3d(6, 4, 3, padding=1, padding_mode="reflect"),
    "transposed": lambda: nn.ConvTranspose3d(6, 4, 3, 2, 1, 1),
    "transposed in all ways": lambda: nn.ConvTranspose3d(6, 4, 2, 2, 1, groups=2, dilation=2),
    "maximum": lambda: nn.MaxPool3d(2),
    "overlapping maximum": lambda: nn.MaxPool3d(3, 2, 1, ceil_mode=True),
    "maximum in space": lambda: nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
    "pooled norm": lambda: nn.Sequential(nn.BatchNorm3d(6), nn.LeakyReLU(), nn.MaxPool3d(2)),
    "unpooling": lambda: unpooled(F.max_pool3d, F.max_unpool3d),
    "average": lambda: nn.AvgPool3d(3, 2, 1),
    "adaptive": lambda: nn.Sequential(nn.AdaptiveAvgPool3d(4), nn.AdaptiveMaxPool3d((2, 3, 1))),
    "trilinear": lambda: nn.Upsample(scale_factor=(2, 1.5, 2), mode="trilinear"),
    "padding": lambda: nn.Sequential(nn.ReplicationPad3d((1, 0, 2, 1, 0, 1)), nn.ZeroPad3d(1)),
}
NORMS = {
    "instance": lambda: nn.InstanceNorm3d(6),
    "affine instance": lambda: nn.InstanceNorm3d(6, affine=True),
    "group": lambda: nn.GroupNorm(2, 6),
}


def check(layer, size, **options):
    model = vary_norms(nn.Sequential(nn.Conv3d(2, 6, 3, padding=1), layer))
    for name, one in layer.named_parameters():
        if one.dim() == 1 and name.endswith(("weight", "bias")):
            one.data.normal_()
    x = torch.randn(3, 2, *size) + 1
    target = torch.randn_like(model.eval()(x))
    return check_step(model.train(), x, target, loss=nn.MSELoss(), **options)


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_trains_as_in_pytorch(name):
    check(LAYERS[name](), SMALL)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("name", NORMS)
def test_each_norm_trains_as_in_pytorch(name, size):
    check(nn.Sequential(NORMS[name](), nn.LeakyReLU(0.9)), size, tolerance=1e-3)


def test_a_block_on_volumes_takes_as_few_launches_as_one_on_images():
    def launches(conv, norm, *size):
        model = nn.Sequential(conv(2, 8, 3), norm(8), nn.ReLU(), conv(8, 3, 3))
        return trainer_for(model, torch.randn(4, 2, *size)).plan["launches"]

    assert launches(nn.Conv3d, nn.BatchNorm3d, 8, 8, 8) <= launches(nn.Conv2d, nn.BatchNorm2d, 8, 8)


@pytest.mark.filterwarnings("ignore:this .* no fast arithmetic")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_net_on_volumes_trains_in_16_bits_and_the_same_under_any_budget(precision):
    model = nn.Sequential(
        nn.Conv3d(2, 8, 3, padding=1, bias=False),
        nn.InstanceNorm3d(8, affine=True),
        nn.LeakyReLU(0.9),
        nn.AvgPool3d(2),
        nn.ConvTranspose3d(8, 8, 2, 2),
        nn.GroupNorm(2, 8),
        nn.Conv3d(8, 3, 3),
    )
    x = torch.randn(4, 2, *LARGE)

    def step(own):
        model.zero_grad()
        own(x).sin().mean().mul(256).backward()
        return gradients(model)

    wrap = partial(tiled, model, x, tile=1, precision=precision)
    resident = wrap()
    found = step(resident)
    assert_same(found, step(model), 5e-2 if precision == "bf16" else 1e-2)
    assert_same(step(wrap(device_memory=resident.plan["minimum_device_bytes"])), found, 0)
