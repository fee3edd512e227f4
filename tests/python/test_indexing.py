"""Sorting, scattering, masks, grids and trigonometry, each beside PyTorch and with no host task."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, check_step
from loops import check_model, tiled
from torch import nn

import overspill

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def places(x):
    """[batch, 6], with repeats."""
    return (x[:, :, 0].sigmoid() * 4).long()


def spread(x):
    return places(x).unsqueeze(2).expand_as(x)


def assigned(assign):
    def run(x):
        y = x.clone()
        assign(y, x)
        return y

    return run


def selected(y, x):
    y[x > 0] = x[x > 0].log() * 2
    y[x < -1] += 1
    y[x[:, :, 0] > 0.5] = torch.arange(4, dtype=x.dtype)
    y[:, x[:, 0, 0].new_ones(6).cumsum(0) > 4] = 0


def swapped(y, x):
    mask = x[:, :, 0] > 0
    first = y[mask]
    y[mask] = x.flip(2)[mask]
    y[mask] -= first / 2


def by_cloud(y, x):
    y[torch.arange(len(x))[:, None], x[:, :, 0].argsort()[:, :3]] = x[:, 3:] * 2


def flattened(x):
    rows = (places(x) + 6 * torch.arange(len(x))[:, None]).flatten()
    return torch.zeros_like(x).flatten(0, 1).index_add(0, rows, x.flatten(0, 1), alpha=2).view_as(x)


def unpooled(x):
    return F.max_unpool1d(*F.max_pool1d(x, 2, return_indices=True), 2) + F.max_unpool2d(
        *F.max_pool2d(x[:, None], 2, return_indices=True), 2
    ).squeeze(1)


def sampled(x, **options):
    image = x.unflatten(1, (2, 3))
    return F.grid_sample(image, x.view(-1, 3, 4, 2).flip(1) * 1.3, **options)


FUNCTIONS = {
    "sort": lambda x: x.sort(1, True)[0] + x.sort(stable=True)[1],
    "argsort": lambda x: x.gather(1, torch.argsort(x.sin(), 1)),
    "sort of integers": lambda x: x[:, :, 1] * places(x).sort()[0],
    "part of a sort": lambda x: x.sort()[0][..., 1:3] * x.sort()[0][..., 0, None],
    "topk": lambda x: sum(x.topk(2, 1)) + x.topk(2, 1, largest=False).values,
    "kthvalue": lambda x: x.kthvalue(2, 1)[0],
    "cdist": lambda x: (
        torch.cdist(x, 2 * x) + torch.cdist(x.repeat(1, 1, 3), x.repeat(1, 1, 3).cos())
    ),
    "scatter": lambda x: x.sin().scatter(2, x.argsort()[:, :5, :2], x[:, 1:, 2:]),
    "scatter of a number": lambda x: x.scatter(2, x.argmax(2, True), 5.0),
    "scatter of integers": lambda x: x * x.long().scatter(2, x.argsort(), x.argsort(1)),
    "scatter_add": lambda x: x.cos().scatter_add(1, spread(x), x),
    **{
        f"scatter_reduce {kind} {own}": lambda x, kind=kind, own=own: x.cos().scatter_reduce(
            1, spread(x), x, kind, include_self=own
        )
        for kind in ("sum", "mean", "amax", "amin")
        for own in (False, True)
    },
    "index_add over a flattened batch": flattened,
    "index_copy": lambda x: x.index_copy(2, torch.tensor([3, 0]), x[:, :, 1:3] * 2),
    "index_put": assigned(by_cloud),
    "accumulated index_put": lambda x: x.index_put(
        (torch.arange(len(x))[:, None], places(x)), x, True
    ),
    "masks": assigned(selected),
    "a selection that is kept": assigned(swapped),
    "unpooling": unpooled,
    "eight axes": lambda x: (
        (x.flatten(1)[:, :16, None] * x.flatten(1)[:, None, 8:])
        .view(-1, *[2] * 8)
        .permute(0, 2, 4, 6, 8, 1, 3, 5, 7)
        .flatten(1)
    ),
    **{
        f"grid {padding} {corners}": partial(sampled, padding_mode=padding, align_corners=corners)
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    },
    "nearest grid": partial(sampled, mode="nearest", align_corners=False),
    "grid in a volume": lambda x: F.grid_sample(
        x.view(-1, 1, 2, 3, 4), x.view(-1, 2, 2, 2, 3), align_corners=True
    ),
    "affine grid": lambda x: F.affine_grid(x[:, :2, :3], [len(x), 1, 3, 5], align_corners=False),
    "circular": lambda x: torch.stack(
        [f(x.sin() * 0.9) for f in (torch.tan, torch.asin, torch.acos, torch.atan)], 1
    ),
    "hyperbolic": lambda x: (
        x.sinh() + x.cosh() + x.asinh() + (x.abs() + 2).acosh() + (x.sin() * 0.9).atanh()
    ),
    "atan2": lambda x: (
        torch.atan2(x, x.flip(1)) + torch.hypot(x, x.flip(2)) + torch.atan2(x, 0 * x)
    ),
    "rounding": lambda x: x * (x.round() + x.ceil()) + x.expm1() + x.abs().log1p(),
}


def around(function):
    return Computes(lambda m, x: function(m.linear(x)), linear=nn.Linear(5, 4))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_trains_as_in_pytorch(name):
    model, x = around(FUNCTIONS[name]), torch.randn(3, 6, 5)
    check_step(model, x, torch.randn_like(model(x)), loss=nn.MSELoss(), fallback=False)
    wrap = partial(tiled, fallback=False)
    check_model(lambda: around(FUNCTIONS[name]), lambda: (torch.randn(7, 6, 5),), 1, wrap=wrap)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0],
        lambda x: x * x[x > 0].shape[0],
        lambda x: x * x[x > 0].mean(),
        assigned(lambda y, x: y.__setitem__(x > 0, x[x < 0])),
    ],
)
def test_a_selection_that_is_not_put_back_under_its_mask_is_refused(function):
    with pytest.raises(overspill.UnsupportedModelError, match=r"test_indexing\.py.* by a mask"):
        tiled(around(function), torch.randn(3, 6, 5))
