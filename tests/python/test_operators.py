"""Each rule against PyTorch, on an input that has passed through a weight and so has a gradient."""

import pytest
import torch
import torch.nn.functional as F
import zoo
from agreement import Computes, check_step, trainer_for
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchvision.ops import StochasticDepth

B, C, H, W = 3, 4, 6, 5


def assigned(x):
    y = x.clone()
    top = y[:, :, :2]
    y[:, 1] = y[:, 0] * 2
    y[:, :, 1:, ::2] += 1
    y[y > 2.5] = 0
    y.transpose(1, 2).tanh_()
    blank = torch.zeros(x.shape[0], C, 2, W, dtype=x.dtype)
    blank[:, 2:] = top[:, :2]
    return torch.cat([y, top, blank], 2)


def without_gradient(x):
    with torch.no_grad():
        scale = x.abs().mean((2, 3), keepdim=True)
    return x * scale + x.detach().square()


def rows_by_index(x):
    order = x[:, 0, :, 0].argmax(1, keepdim=True)
    batch = torch.arange(x.shape[0]).view(-1, 1)
    return [
        x[batch, :, order],
        x[:, [2, -1, 2]],
        x[:, :, torch.tensor([[0, 5], [1, 1]]), torch.tensor([4, 0])],
        x.gather(2, order[:, None, :, None].expand(-1, C, 1, W)),
        x.gather(3, x.min(3, keepdim=True)[1]),
        x.index_select(3, torch.tensor([4, 4, 1])),
        F.one_hot(order, H) * x[:, :1, :, 0],
    ]


# Each gives one tensor or several, with the batch first.
FUNCTIONS = {
    "arithmetic": lambda x: [
        x + x[:, :1],
        x[:, :, :1] - x,
        x * x[..., :1],
        x / (x.abs() + 1),
        2 - x,
        -x / 3,
        1 / (2 + x.sin()),
        torch.add(x, x.cos(), alpha=2),
        x[:, :, :1] * x[..., :1],
    ],
    "maths": lambda x: [
        x.exp(),
        (x * x + 1).log(),
        x.tanh(),
        x.sigmoid(),
        x.erf(),
        x**3,
        2**x,
        (x.square() + 1).sqrt(),
        (x.abs() + 1).rsqrt(),
        x.clamp(-0.5, 0.7),
        x.clamp(min=0),
        x.sign() * x,
        x.long() * x,
    ],
    "activations": lambda x: [
        F.relu(x),
        F.leaky_relu(x, 0.1),
        F.relu6(4 * x),
        F.gelu(x),
        F.gelu(x, approximate="tanh"),
        F.silu(x),
        F.elu(x),
        F.selu(x),
        F.hardswish(3 * x),
        F.hardsigmoid(3 * x),
        F.softplus(x, 2),
        F.mish(x),
        F.logsigmoid(x),
        F.glu(x, 1),
    ],
    "choices": lambda x: [
        torch.where(x > 0, x, x.exp()),
        x.masked_fill((x < -1) | ~(x <= 1), 7),
        torch.maximum(x, x.flip(1)),
        torch.min(x, x[:, :1]),
        x * ((x >= 0) & (x != 1)),
        x.masked_fill(x[:, :1] < x, -torch.inf).softmax(1),
        x * (x > 2).any(1, keepdim=True),
    ],
    "reductions": lambda x: [
        x.sum((1, 3)),
        x.mean(2, keepdim=True),
        x.amax((2, 3)),
        x.max(1)[0],
        x.min(-1).values,
        x.var(1),
        x.std((2, 3), unbiased=False),
        x.norm(dim=2),
        F.normalize(x),
        x.logsumexp(3),
        x.cumsum(2),
    ],
    "views": lambda x: [
        x.permute(0, 3, 1, 2).reshape(x.shape[0], -1, 2),
        x[:, 1:, ::2, -2],
        *x.chunk(2, 1),
        *x.unbind(3),
        x.repeat(1, 2, 1, 3),
        x[:, :, :1].expand(-1, -1, 7, -1),
        torch.stack([x, x * x], 2),
        x.flatten(0, 1).tanh().unflatten(0, (-1, C)),
        x.roll((1, -2), (2, 3)),
        x.repeat_interleave(2, 1),
        F.pixel_shuffle(x, 2),
    ],
    "assignment": assigned,
    "habits": lambda x: [
        x.mean((2, 3), keepdim=True).squeeze(),
        x[:, :1].squeeze(0).squeeze(1),
        x.view(len(x), -1),
        checkpoint(torch.tanh, x, use_reentrant=True),
        checkpoint(torch.sin, x, use_reentrant=False),
    ],
    "no gradient": without_gradient,
    "indexing": rows_by_index,
    "products": lambda x: [
        x @ x.mT,
        x.mT @ x,
        x.mT @ x.mT.mT,
        x @ x[:, :1].mT,
        torch.bmm(x[:, 0], x[:, 1].mT.contiguous()),
        x.mT.contiguous().mT @ x.mT,
        torch.einsum("bchw,bdhw->bcd", x, x.tanh()),
    ],
    "softmax": lambda x: [x.softmax(1), x.log_softmax(-1), x.softmax(2), F.layer_norm(x, (H, W))],
    "attention": lambda x: [
        F.scaled_dot_product_attention(x, x.sin(), x.cos()),
        F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.3),
        F.scaled_dot_product_attention(x, x, x, x[:, :1, None, :, 0] > -0.5),
        F.scaled_dot_product_attention(x, x, x, x @ x.mT),
    ],
    "padding": lambda x: [
        F.pad(x, (1, 2, 0, 3), value=2),
        F.pad(x, (-1, 2, 1, -2, 1, 0)),
        *(F.pad(x, (2, 1, 1, 3), mode) for mode in ("reflect", "replicate", "circular")),
    ],
    "resizing": lambda x: [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (3, 7), mode="bilinear", antialias=True),
        F.interpolate(x, (4, 13), mode="bilinear"),
        F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True),
        F.interpolate(x, (9, 7), mode="bicubic"),
        F.interpolate(x[:, 0], 8, mode="linear"),
    ],
    "pooling": lambda x: [
        F.avg_pool2d(x, 2),
        F.avg_pool2d(x, (3, 2), 2, 1, True, False),
        F.adaptive_avg_pool2d(x, (4, 7)),
        F.avg_pool1d(x[:, 0], 2),
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, (2, 1), ceil_mode=True),
        F.max_pool1d(x[:, 0], 5),
        F.max_pool1d(x[:, 0], 2, 1),
        F.adaptive_max_pool2d(x, (3, 2)),
    ],
}
LAYERS = {
    "convolutions": lambda: [
        nn.Conv2d(C, 3, (3, 2), (2, 1), (1, 0)),
        nn.Conv2d(C, 3, 1, 2),
        nn.Conv2d(C, 2, (2, 3), padding="same"),
        nn.Conv2d(C, 2, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(C, 3, 3, (1, 2), 2, 2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(C, 2, 4, 3, 1, 3)),
    ],
    "groups": lambda: [
        nn.Conv2d(C, C, 3, 2, 1, groups=C),
        nn.Conv2d(C, 6, 3, groups=2),
        nn.Conv2d(C, C, 3, 1, 2, 2, C),
    ],
    "transposed": lambda: [
        nn.ConvTranspose2d(C, 3, 2, 2),
        nn.ConvTranspose2d(C, 2, 3, 2, 1, 1, bias=False),
        nn.ConvTranspose2d(C, 6, 4, (2, 1), 1, groups=2),
        nn.Sequential(nn.Flatten(2), nn.ConvTranspose1d(C, 2, 3, 2)),
    ],
    "norms": lambda: [
        nn.BatchNorm2d(C, 1e-2, 0.3),
        nn.BatchNorm2d(C, affine=False),
        nn.LayerNorm(W),
        nn.GroupNorm(2, C),
        nn.InstanceNorm2d(C, affine=True),
        nn.RMSNorm(W, 1e-6),
        nn.PReLU(C),
        nn.Sequential(nn.Unflatten(1, (2, 2)), nn.BatchNorm3d(2)),
    ],
    "weights": lambda: [
        nn.Linear(W, 3),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(C, 2, 3)),
        Computes(
            lambda m, x: m.left @ x @ m.right * m.gain.exp() + m.shift,
            left=torch.randn(2, H),
            right=torch.randn(W, 3),
            gain=torch.tensor(0.1),
            shift=torch.randn(C, 1, 3),
        ),
        Computes(
            lambda m, x: torch.cat([m.token.expand(x.shape[0], -1, -1), x[:, 0]], 1),
            token=torch.randn(1, 2, W),
        ),
    ],
    "called twice": lambda: [
        Computes(
            lambda m, x: m.unit(m.unit(x).tanh()),
            unit=nn.Sequential(nn.Conv2d(C, C, 3, padding=1), nn.BatchNorm2d(C)),
        )
    ],
    "transformer": lambda: [
        nn.Sequential(
            nn.Flatten(2), nn.TransformerEncoderLayer(H * W, 3, 8, 0, "gelu", batch_first=True)
        )
    ],
}


def check_results(function, shape=(C, H, W), **members):
    def flat(model, x):
        results = function(model, x * model.scale)
        return torch.cat(
            [one.flatten(1) for one in (results if isinstance(results, list) else [results])], 1
        )

    model, x = Computes(flat, scale=torch.rand(shape) + 0.5, **members), torch.randn(B, *shape)
    return check_step(model, x, torch.randn_like(model(x)), loss=nn.MSELoss())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    check_results(lambda _, x: FUNCTIONS[name](x))


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    check_results(
        lambda model, x: [layer(x) for layer in model.layers], layers=nn.ModuleList(LAYERS[name]())
    )


def gathered_edges(x, order):
    points = x.mT
    others = points[torch.arange(x.shape[0])[:, None, None], order]
    centres = points[:, :, None].expand_as(others)
    return torch.cat([centres, others - centres], 3).permute(0, 3, 1, 2)


def by_differences(x):
    order = (
        (x[:, :, :, None] - x[:, :, None]).square().sum(1).topk(4, largest=False).indices[:, :, 1:]
    )
    others = x.gather(2, order.flatten(1)[:, None].expand(-1, x.shape[1], -1)).unflatten(2, (-1, 3))
    return torch.cat([others - x[..., None], x[..., None].expand_as(others)], 1)


def by_expanding(x):
    order = torch.cdist(x.mT, x.mT).topk(3, largest=False)[1]
    others = x[:, :, None].expand(-1, -1, 17, -1).gather(3, order[:, None].expand(-1, C, -1, -1))
    return torch.cat([others - x[..., None], x[..., None].expand_as(others)], 1)


EDGES = {
    "products": lambda x: zoo.graph_features(x, 3),
    "some channels": lambda x: zoo.graph_features(x, 3, x[:, 1:]),
    "cdist": lambda x: gathered_edges(x, torch.cdist(x.mT, x.mT).topk(3, largest=False)[1]),
    "differences": by_differences,
    "without itself": lambda x: gathered_edges(
        x, (torch.cdist(x.mT, x.mT) + 1e9 * torch.eye(17)).topk(3, 1, False)[1].mT
    ),
    "expanded": by_expanding,
}


@pytest.mark.parametrize("name", EDGES)
def test_edge_convolutions_are_fused_however_they_are_written(name):
    unit = nn.Sequential(nn.Conv2d(2 * C, 8, 1), nn.BatchNorm2d(8), nn.LeakyReLU(0.2))
    trainer = check_results(lambda model, x: model.unit(EDGES[name](x)).amax(3), (C, 17), unit=unit)
    distances, products = 3 * 17 * 17 * (C - (name == "some channels")), 3 * 2 * 17 * C * 16
    assert trainer.plan["step_flops"] == B * (distances + products)
    check_results(lambda _, x: EDGES[name](x).square(), (C, 17))


def test_code_that_names_a_card_is_imported_without_one():
    model = Computes(
        lambda m, x: m.conv(zoo.graph_features(x.cuda(), 3, names_card=True)).amax((2, 3)),
        conv=nn.Conv2d(6, 2, 1),
    )
    assert (
        trainer_for(model, torch.randn(2, 3, 9)).step(torch.randn(2, 3, 9), torch.tensor([0, 1]))
        > 0
    )


@pytest.mark.parametrize(
    ("layer", "alike"),
    [
        (nn.Dropout(0.25), ()),
        (nn.Dropout2d(0.25), (2, 3)),
        (StochasticDepth(0.25, "row"), (1, 2, 3)),
    ],
)
def test_random_masks_have_their_rate_and_their_shape(layer, alike):
    # The gradient of each weight is the sum of its mask over the batch.
    model = Computes(lambda m, x: m.layer(x * m.weight), layer=layer, weight=torch.ones(8, 3, 3))
    x = torch.ones(600, 8, 3, 3)
    results = []
    for tile in (600, 7):
        trainer = trainer_for(model, x, loss=nn.L1Loss(reduction="sum"), tile=tile)
        assert torch.equal(trainer.predict(x), x)
        trainer.step(x, -x)
        results.append((1 - trainer.state_dict()["weight"]) * 0.75)
    kept = results[0]
    torch.testing.assert_close(results[1], kept)
    assert 400 < kept.min() <= kept.max() < 500
    for axis in (1, 2, 3):
        assert (kept.std(axis - 1).max() < 1e-2) == (axis in alike)
