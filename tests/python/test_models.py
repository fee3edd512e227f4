"""Whole models against PyTorch: small forms of each in CI, and the real ones with --full."""

import json

import pytest
import torch
import zoo
from agreement import check_agreement, smoothed, trainer_for
from torch import nn
from torchvision import models


def samples(count, shape, classes, labels=()):
    return lambda: (torch.randn(count, *shape), torch.randint(classes, (count, *labels)))


def small_vgg():
    model = models.VGG(models.vgg.make_layers([8, "M", 16, "M"], batch_norm=True), 5, dropout=0)
    model.classifier = nn.Sequential(nn.Linear(16 * 49, 32), nn.ReLU(True), nn.Linear(32, 5))
    return model


def small_resnet():
    model = models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], 5, groups=2, width_per_group=4)
    model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(512, 5)
    return model


def small_mobilenet():
    return models.MobileNetV2(5, 0.25, [[1, 16, 1, 1], [4, 24, 2, 2]], dropout=0)


SMALL = {
    "resnet": (small_resnet, samples(5, (3, 33, 40), 5), 2),
    "vgg": (small_vgg, samples(5, (3, 36, 30), 5), 2),
    "densenet": (
        lambda: models.DenseNet(4, (2, 2), 8, num_classes=5),
        samples(5, (3, 40, 40), 5),
        2,
    ),
    "mobilenet": (small_mobilenet, samples(5, (3, 24, 24), 5), 2),
    "unet": (lambda: zoo.UNet(3, 4, 2), samples(5, (3, 22, 27), 3, (22, 27)), 2),
    "pointnet": (lambda: zoo.PointNet(5, 32), samples(8, (3, 40), 5), 3, nn.NLLLoss()),
    "dgcnn-seg": (lambda: zoo.Dgcnn(5, 6, segments=True), samples(5, (9, 32), 5, (32,)), 2),
}
FULL = {
    "resnet18": (lambda: models.resnet18(num_classes=10), samples(10, (3, 40, 40), 10), 3),
    "resnet50": (lambda: models.resnet50(num_classes=6), samples(8, (3, 40, 40), 6), 3),
    "vgg16": (lambda: models.vgg16(num_classes=10, dropout=0), samples(3, (3, 32, 32), 10), 2),
    "densenet121": (lambda: models.densenet121(num_classes=6), samples(3, (3, 64, 64), 6), 2),
    "mobilenet_v2": (
        lambda: models.mobilenet_v2(num_classes=6, dropout=0),
        samples(8, (3, 64, 64), 6),
        3,
    ),
    "unet64": (zoo.UNet, samples(5, (3, 36, 40), 3, (36, 40)), 2),
    "pointnet1024": (zoo.PointNet, samples(16, (3, 64), 10), 5, nn.NLLLoss()),
    "pointnet-seg": (
        lambda: zoo.PointNet(segments=True),
        samples(16, (3, 64), 10, (64,)),
        5,
        nn.NLLLoss(),
    ),
    "dgcnn-cls20": (zoo.Dgcnn, samples(8, (3, 64), 40), 3),
    "dgcnn-seg20": (lambda: zoo.Dgcnn(13, segments=True), samples(5, (9, 96), 13, (96,)), 2),
}


@pytest.mark.parametrize(
    "name", [*SMALL, *(pytest.param(one, marks=pytest.mark.full) for one in FULL)]
)
def test_a_tiled_step_out_of_core_agrees_with_pytorch(name):
    # A full model has so many ReLUs that one is nearly tied at every seed.
    check_agreement(*(SMALL | FULL)[name], tight_seeds=2 if name in SMALL else 0)
    with smoothed():
        check_agreement(*(SMALL | FULL)[name])


@pytest.mark.parametrize(
    ("name", "build", "shape"),
    [
        ("dgcnn-cls", zoo.Dgcnn, (3, 64)),
        pytest.param(
            "dgcnn-seg", lambda: zoo.Dgcnn(13, segments=True), (9, 64), marks=pytest.mark.full
        ),
        pytest.param("resnet50", models.resnet50, (3, 64, 64), marks=pytest.mark.full),
    ],
)
def test_an_imported_model_is_fused_as_the_built_in_one_is(command, name, build, shape):
    stored = "x".join(map(str, [*shape[1:], shape[0]]))
    flags = f"--input-shape {stored} --batch-size 4 --dropout 0 --momentum 0 --device cpu".split()
    built_in = json.loads(command("plan", "--model", name, *flags, "--json"))
    imported = trainer_for(build(), torch.randn(4, *shape), device="cpu").plan
    assert imported.keys() == built_in.keys()
    assert imported["step_flops"] == built_in["step_flops"]
    assert imported["tasks"] <= built_in["tasks"] + 12  # Changes of layout, and the indices' type.
    assert imported["in_core_bytes"] <= 1.1 * built_in["in_core_bytes"]
