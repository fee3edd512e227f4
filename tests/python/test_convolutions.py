"""Convolutions of each rank and with each option, against PyTorch, a tensor at a time."""

import itertools

import pytest
import torch
from agreement import DEVICE, Computes, check_step
from torch import nn

import overspill

CHANNELS = 4
SIZES = (7, 6, 8)
# Groups and outputs: plain, grouped, depthwise, and depthwise with two filters a channel.
GROUPS = [(1, 3), (2, 6), (4, 4), (4, 8)]
ALL_RANKS = pytest.mark.parametrize("rank", [1, 2, 3])

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def check_layers(layers, rank, images=1):
    """Each layer has its own weights, and its own scale for the input's gradient."""

    def forward(m, x):
        inputs = [(x * scale).flatten(0, 1) for scale in m.scales]
        results = [layer(one) for layer, one in zip(m.layers, inputs, strict=True)]
        return torch.cat([y.reshape(x.shape[0], -1) for y in results], 1)

    shape = images, CHANNELS, *SIZES[-rank:]
    scales = nn.ParameterList(torch.rand(shape) + 0.5 for _ in layers)
    model, x = (
        Computes(forward, layers=nn.ModuleList(layers), scales=scales),
        torch.randn(3, *shape),
    )
    check_step(model, x, torch.randn_like(model(x)), loss=nn.MSELoss(reduction="sum"))


def test_deterministic_may_be_given_up():
    model, x = nn.Conv2d(CHANNELS, 2, 3), torch.randn(3, CHANNELS, 5, 5)
    check_step(model, x, torch.randn_like(model(x)), loss=nn.MSELoss(), deterministic=False)
    wrapped = overspill.wrap(model, device=DEVICE, measure=False, deterministic=False)
    torch.testing.assert_close(wrapped(x), model(x))
    with pytest.raises(TypeError, match="True or False"):
        overspill.wrap(model, deterministic="no")


def last(rank, *options):
    return [option[-rank:] for option in options]


@ALL_RANKS
@pytest.mark.parametrize("images", [1, 2])
def test_groups_dilation_and_stride(rank, images):
    kind = getattr(nn, f"Conv{rank}d")
    options = itertools.product(GROUPS, [(1, 1, 1), (2, 1, 3), (1, 2, 2)], [(1, 1, 1), (2, 3, 2)])
    layers = [
        kind(CHANNELS, outputs, *last(rank, (3, 2, 3), stride, (1, 0, 2), dilation), groups)
        for (groups, outputs), dilation, stride in options
    ]
    check_layers(layers, rank, images)


@ALL_RANKS
def test_same_padding_with_even_kernels_and_kernels_of_one(rank):
    kind = getattr(nn, f"Conv{rank}d")
    options = itertools.product(GROUPS, [(1, 1, 1), (3, 2, 3)], [(2, 2, 4), (1, 1, 1)])
    layers = [
        kind(CHANNELS, outputs, kernel[-rank:], 1, "same", dilation[-rank:], groups, groups != 2)
        for (groups, outputs), dilation, kernel in options
    ]
    check_layers([*layers, kind(CHANNELS, 2, 2, padding="valid"), kind(CHANNELS, 2, 1, 1, 1)], rank)


@ALL_RANKS
@pytest.mark.parametrize("images", [1, 2])
def test_transposed(rank, images):
    kind = getattr(nn, f"ConvTranspose{rank}d")
    windows = [  # Stride, padding, output padding and dilation.
        ((1, 1, 1), (0, 0, 0), (0, 0, 0), (1, 1, 1)),
        ((2, 3, 2), (1, 0, 1), (1, 2, 1), (1, 1, 1)),
        ((2, 1, 2), (0, 1, 2), (1, 0, 0), (2, 2, 3)),
        ((1, 2, 1), (1, 2, 0), (1, 1, 2), (2, 1, 3)),  # It adds more than a stride at the end.
    ]
    layers = [
        kind(
            CHANNELS,
            outputs,
            *last(rank, (3, 2, 3), *window[:3]),
            groups,
            groups != 2,
            window[3][-rank:],
        )
        for (groups, outputs), window in itertools.product(GROUPS, windows)
    ]
    check_layers(layers, rank, images)
