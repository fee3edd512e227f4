"""Samples that are cut into slabs, beside the uncut run and PyTorch."""

import copy
import json
import random

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, check_step, trainer_for
from loops import assert_same, gradients, tiled
from torch import nn

import overspill


def of_rank(rank, name):
    return getattr(nn, f"{name}{rank}d")


def drawn_layer(draw, rank, channels):
    """A layer that keeps the channels, and its name."""
    conv, size = of_rank(rank, "Conv"), draw.randint(1, 4 if rank == 3 else 6)
    stride, groups = draw.randint(1, 3), draw.choice([1, 1, 2, channels])
    linear = ("linear", "bilinear", "trilinear")[rank - 1]
    axes = tuple(range(2, 2 + rank))

    def skip(self, x):
        low = F.interpolate(self.inner(x), x.shape[2:], mode=linear)
        return self.outer(torch.cat([x, low], 1))

    def excite(self, x):
        return x * self.gate(x.mean(axes, True) + x.amax(axes, True)).sigmoid()

    layers = {
        "convolution": lambda: conv(
            channels, channels, size, stride, draw.randint(size // 2, size - 1), groups=groups
        ),
        "dilated": lambda: conv(channels, channels, 3, padding="same", dilation=draw.randint(2, 3)),
        "uneven": lambda: conv(channels, channels, 2, padding="same", groups=groups),
        "reflected": lambda: conv(channels, channels, 3, padding=1, padding_mode="replicate"),
        "transposed": lambda: of_rank(rank, "ConvTranspose")(
            channels, channels, size, stride, size // 3, draw.randrange(stride), min(groups, 2)
        ),
        "maximum": lambda: of_rank(rank, "MaxPool")(3, stride, 1, ceil_mode=draw.random() < 0.5),
        "average": lambda: of_rank(rank, "AvgPool")(2, stride, 1),
        "resized": lambda: nn.Upsample(
            scale_factor=draw.choice([0.7, 1.5, 2]), mode=draw.choice(["nearest", linear])
        ),
        "padded": lambda: of_rank(rank, "ConstantPad")((draw.randint(0, 9), 1) * rank, 0.5),
        "cropped": lambda: Computes(lambda _, x: x[:, :, x.shape[2] // 3 :: stride]),
        "batch norm": lambda: nn.Sequential(of_rank(rank, "BatchNorm")(channels), nn.SiLU()),
        "group norm": lambda: nn.GroupNorm(2, channels),
        "residual": lambda: Computes(
            lambda self, x: x + F.leaky_relu(self.inner(x), 0.99).tanh(),
            inner=conv(channels, channels, 3, padding=1),
        ),
        "skip": lambda: Computes(
            skip, inner=conv(channels, 3, 3, 2, 1), outer=conv(channels + 3, channels, 1)
        ),
        "squeeze and excite": lambda: Computes(excite, gate=conv(channels, channels, 1)),
        "softmax": lambda: nn.Softmax(1),
    }
    name = draw.choice(list(layers))
    return layers[name](), name


def drawn_network(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    rank, channels = 1 + seed % 3, draw.choice([1, 3])
    x = torch.randn(
        2, channels, draw.randint(11, 29), *(draw.randint(4, 7) for _ in range(rank - 1))
    )
    model = nn.Sequential(of_rank(rank, "Conv")(channels, 4, 3, padding=1))
    names = []
    while len(names) < 4:
        layer, name = drawn_layer(draw, rank, 4)
        try:
            y = copy.deepcopy(nn.Sequential(*model, layer))(x)
        except RuntimeError:
            continue
        if y.shape[2] > 2 and y.numel() < 1 << 17:
            model.append(layer)
            names.append(name)
    return model, x, draw.choice([2, 3, 5, 64]), names


def step(model, x):
    """The output, the input's gradient, the other gradients and the running statistics."""
    x = x.clone().requires_grad_(x.is_floating_point())
    torch.manual_seed(0)
    y = model(x)
    (y * torch.randn(y.shape, dtype=torch.float32)).mean().backward()
    return y, x.grad, gradients(model), dict(model.named_buffers())


def in_slabs(model, x, slabs, **options):
    wrapped = tiled(copy.deepcopy(model), tile=None, slabs=slabs, **options)
    return step(wrapped, x), wrapped.plan


def check_slabs(model, x, slabs, tolerance=2e-4, **options):
    cut, plan = in_slabs(model, x, slabs, **options)
    assert 1 < plan["slabs"] <= slabs
    assert_same(cut, in_slabs(model, x, 1, **options)[0], tolerance)
    tight, _ = in_slabs(model, x, slabs, device_memory=plan["minimum_device_bytes"], **options)
    torch.testing.assert_close(tight, cut, rtol=0, atol=0)
    return cut, plan


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(36))
def test_drawn_networks_train_as_they_do_uncut_and_in_pytorch(seed):
    model, x, slabs, names = drawn_network(seed)
    print(names, x.shape, slabs)
    cut, plan = check_slabs(model, x, slabs)
    assert_same(cut, step(model, x))
    assert "whole sample" not in plan["minimum_set_by"]


class Unet(nn.Module):
    def __init__(self, norm, dropout=0.0):
        super().__init__()

        def block(inputs, outputs):
            conv = nn.Conv3d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(conv, norm(outputs), nn.Dropout(dropout), nn.LeakyReLU(0.99))

        self.first, self.low, self.last = block(2, 8), block(8, 8), block(16, 8)
        self.up, self.head = nn.ConvTranspose3d(8, 8, 2, 2), nn.Conv3d(8, 3, 1)

    def forward(self, x):
        high = self.first((x - 0.1) * 2)
        return self.head(self.last(torch.cat([high, self.up(self.low(F.avg_pool3d(high, 2)))], 1)))


NORMS = {
    "batch": nn.BatchNorm3d,
    "instance": lambda channels: nn.InstanceNorm3d(channels, affine=True),
    "group": lambda channels: nn.GroupNorm(2, channels),
}
VOLUME = (2, 2, 44, 40, 40)


@pytest.mark.parametrize("norm", NORMS)
def test_each_norm_uses_its_whole_statistics(norm):
    model, x = Unet(NORMS[norm]), torch.randn(VOLUME) + torch.linspace(-2, 2, 44).view(-1, 1, 1)
    cut, plan = check_slabs(model, x, 7, 1e-3)
    assert_same(cut, step(model, x), 1e-3)
    assert "whole sample" not in plan["minimum_set_by"]


def test_dropout_draws_the_uncut_masks():
    check_slabs(Unet(nn.Identity, 0.3), torch.randn(2, 2, 10, 6, 4), 3, seed=1)
    on_input = nn.Sequential(nn.Dropout(), nn.Conv2d(3, 4, 3), nn.Dropout2d(), nn.Conv2d(4, 2, 3))
    check_slabs(on_input, torch.randn(2, 3, 13, 7), 3, seed=1)


@pytest.mark.filterwarnings("ignore:this .* no fast arithmetic")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 2e-2), ("bf16", 5e-2)])
def test_slabs_keep_16_bits(precision, tolerance):
    model = nn.Sequential(Unet(NORMS["instance"]), nn.AdaptiveAvgPool3d(1), nn.Tanh())
    model.register_forward_hook(lambda _, __, y: y * 4096)
    check_slabs(model, torch.randn(1, *VOLUME[1:]), 5, tolerance, precision=precision)


def dice(logits, target):
    chances, axes = logits.softmax(1), (2, 3, 4)
    return 1 - (2 * (chances * target).sum(axes) / (chances + target).sum(axes)).mean()


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(), nn.MSELoss(), nn.BCEWithLogitsLoss(), dice]
)
def test_a_trainer_cuts_by_itself_and_streams_its_targets(loss):
    model, x = Unet(nn.BatchNorm3d), torch.randn(2, 2, 32, 20, 20)
    target = torch.rand(2, 3, *x.shape[2:])
    target = target.argmax(1) if isinstance(loss, nn.CrossEntropyLoss) else target
    loss = loss if isinstance(loss, nn.Module) else Computes(lambda _, *both: dice(*both))
    uncut = trainer_for(model, x, loss=loss, tile=1).plan["minimum_device_bytes"]
    trainer = check_step(model, x, target, 1e-3, loss, tile=None, device_memory=uncut // 4)
    assert trainer.plan["slabs"] > 1


def focal(logits, target):
    losses = F.cross_entropy(logits, target, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def dice_by_scattering(logits, target):  # As MONAI's makes its one-hot target.
    return dice(logits, torch.zeros_like(logits).scatter_(1, target[:, None], 1))


def dice_and_cross_entropy(logits, target):
    return dice_by_scattering(logits, target) + F.cross_entropy(logits, target, ignore_index=1)


@pytest.mark.parametrize("loss", [focal, dice_by_scattering, dice_and_cross_entropy])
def test_a_loss_that_picks_a_class_for_each_voxel_is_cut(loss):
    model, x = nn.Conv3d(2, 4, 3, padding=1), torch.randn(1, 2, 96, 32, 32)
    own = Computes(lambda _, *both: loss(*both))
    trainer = check_step(
        model, x, torch.randint(4, (1, 96, 32, 32)), 1e-3, own, tile=None, device_memory="1MiB"
    )
    least = trainer.plan["minimum_device_bytes"]
    target = torch.randint(4, (1, 96, 32, 32))
    check_step(model, x, target, 1e-3, own, tile=None, device_memory=least)


def test_channels_first_inputs_and_outputs_stream_by_slabs():
    def run(self, x):
        x = torch.cat([x, x[:, :1] * self.scale], 1)
        return self.conv(x).contiguous().flatten(2)[:, 1:] + x.flatten(2)[:, :2]

    model = Computes(run, conv=nn.Conv2d(4, 3, 3, padding=1), scale=torch.randn(31, 9))
    x = torch.randn(2, 3, 31, 9)
    assert_same(check_slabs(model, x, 4)[0], step(model, x))


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_cloud_is_cut_by_its_queries(is_fused):
    def run(self, x):
        points = self.lift(x)
        near = overspill.ops.nearest(x.detach(), x.detach(), 4)
        others = points[torch.arange(len(x)).view(-1, 1, 1), near]
        own = points.unsqueeze(2).expand_as(others)
        edges = torch.cat([others - own, own], 3)
        local = self.edge(edges if is_fused else edges.tanh()).tanh().amax(2)
        return self.head(torch.cat([local, local.amax(1, True).expand_as(local)], 2))

    model = Computes(run, lift=nn.Linear(3, 5), edge=nn.Linear(10, 16), head=nn.Linear(32, 3))
    x = torch.randn(2, 301, 3)
    cut, plan = check_slabs(model, x, 6)
    assert_same(cut, step(model, x))
    assert plan["minimum_device_bytes"] < in_slabs(model, x, 1)[1]["minimum_device_bytes"] / 2


@pytest.mark.filterwarnings("ignore:Overspill has no kernel")
def test_any_other_operator_sees_the_whole_sample():
    def run(self, x):
        return self.last(torch.special.i0(self.first(x)).flatten(2).sort()[0].view(x.shape))

    model = Computes(run, first=nn.Conv2d(3, 3, 3, padding=1), last=nn.Conv2d(3, 2, 3))
    x = torch.randn(2, 3, 200, 90)
    cut, plan = check_slabs(model, x, 16, 2e-2)
    assert "sees the whole sample" in plan["minimum_set_by"]
    assert_same(cut[0], step(model, x)[0])


def test_a_sample_of_over_2_to_the_31_values_is_imported_on_a_crop_and_planned(tmp_path, command):
    def run(self, x):
        x = self.first((x - 0.5) * 2).tanh()
        x = torch.cat([F.dropout(x, 0.1, self.training), self.norm(x)], 1)
        x = F.interpolate(F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 2), scale_factor=2)
        return self.head(x.amax((2, 3)) + x.mean((2, 3)))

    layers = {"first": nn.Conv2d(3, 64, 3), "norm": nn.BatchNorm2d(64), "head": nn.Linear(128, 3)}
    slide = torch.zeros(()).expand(1, 3, 6000, 6000)  # PyTorch would take 9 GiB for each layer.
    file = tmp_path / "slide.safetensors"
    overspill.export(Computes(run, **layers), slide, file)
    flags = ["--batch-size", "1", "--machine", "rtx2080", "--host-memory", "400GiB", "--json"]
    plan = json.loads(command("plan", "--model", file, *flags))
    assert plan["slabs"] > 1
    assert "whole sample" not in plan["minimum_set_by"]


@pytest.mark.parametrize(
    ("layer", "length"),
    [
        (nn.Upsample(scale_factor=1.7, mode="linear"), 200_001),
        (nn.AvgPool1d(5, 2, 1), 200_001),
        (nn.ReflectionPad1d(40), 200_001),
        (nn.AdaptiveAvgPool1d(7), 2001),
    ],
)
def test_a_long_signal_is_resampled_as_in_pytorch(layer, length):
    model, x = nn.Sequential(nn.Conv1d(1, 2, 3), layer), torch.randn(1, 1, length)
    assert_same(in_slabs(model, x, 3)[0], step(model, x))


def test_an_average_pool_over_the_whole_image_is_cut():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AvgPool2d((198, 62)))
    x = torch.randn(1, 3, 200, 64)
    cut, plan = check_slabs(model, x, 16)
    assert_same(cut, step(model, x))
    assert "whole sample" not in plan["minimum_set_by"]
