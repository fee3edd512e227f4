"""Runs one training loop twice, as it is and with its models wrapped, and compares each tensor."""

from functools import partial

import torch
from agreement import DEVICE
from torch import nn
from torch.utils._pytree import keystr, tree_flatten_with_path

import overspill

tiled = partial(overspill.wrap, device=DEVICE, tile=3, measure=False)


def block(inputs, outputs, stride=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def encoder(outputs=4):
    pool = nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(block(3, 5), block(5, 6, 2), pool, nn.Flatten(), nn.Linear(6, outputs))


def images(count=7, side=8):
    """Each has its own mean, so that a tile's statistics are not the batch's."""
    return torch.randn(count, 3, side, side) + torch.randn(count, 3, 1, 1)


def gradients(model):
    return {name: one.grad for name, one in model.named_parameters()}


def assert_same(actual, expected, tolerance=2e-4):
    ours, structure = tree_flatten_with_path(actual)
    theirs, expected_structure = tree_flatten_with_path(expected)
    assert structure == expected_structure
    for (path, one), (_, other) in zip(ours, theirs, strict=True):
        if not isinstance(other, torch.Tensor):
            assert one == other, keystr(path)
            continue
        assert type(one) is type(other), keystr(path)
        kind = one.shape, one.dtype, one.requires_grad
        assert kind == (other.shape, other.dtype, other.requires_grad), keystr(path)
        error = (one.double() - other.double()).norm()
        assert error <= tolerance * other.double().norm() + 1e-6, keystr(path)


def check_loop(loop, wrap=tiled, tolerance=2e-4):
    """`loop(wrap)` returns any structure of tensors. The generator must end up the same too."""
    results = []
    for one in (wrap, lambda model: model):
        torch.manual_seed(1)
        results.append((loop(one), torch.rand(3)))
    assert_same(*results, tolerance)


def check_model(build, arguments=lambda: (torch.randn(7, 4),), steps=2, **options):
    """Compares the outputs, the gradients and the state over a few steps."""

    def loop(wrap):
        model, seen = wrap(build()), []
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for _ in range(steps):
            outputs = model(*arguments())
            leaves = [one for _, one in tree_flatten_with_path(outputs)[0]]
            wanting = [one for one in leaves if getattr(one, "requires_grad", False)]
            optimizer.zero_grad()
            sum((one * torch.randn(one.shape)).sum() for one in wanting).backward()
            seen.append((outputs, gradients(model)))
            optimizer.step()
        return seen, model.state_dict()

    check_loop(loop, **options)
