"""The architectures, each at a small size and with random weights."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

IMAGE, VOLUME, CLIP, TOKENS = (3, 64, 64), (1, 32, 32, 32), (3, 8, 32, 32), (12,)


@dataclass(frozen=True)
class Architecture:
    library: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]

    def batch(self, samples: int) -> Tensor:
        size = (samples, *self.shape)
        return torch.randint(5, 99, size) if self.shape == TOKENS else torch.randn(size)


def load(module: str) -> Any:
    if not hasattr(torch.jit, "interface"):  # MONAI 1.6 needs it, and PyTorch 2.16 has dropped it.
        torch.jit.interface = lambda kind: kind
    return importlib.import_module(module)


def _torchvision(
    name: str, shape: tuple[int, ...] = IMAGE, **options: Any
) -> dict[str, Architecture]:
    def build() -> nn.Module:
        return load("torchvision.models").get_model(name, num_classes=5, **options)

    return {name: Architecture("torchvision", build, shape)}


def _timm(name: str, shape: tuple[int, ...] = IMAGE, **options: Any) -> dict[str, Architecture]:
    def build() -> nn.Module:
        return load("timm").create_model(name, num_classes=5, **options)

    return {name: Architecture("timm", build, shape)}


def _monai(
    name: str, *args: Any, shape: tuple[int, ...] = VOLUME, **options: Any
) -> dict[str, Architecture]:
    def build() -> nn.Module:
        return getattr(load("monai.networks.nets"), name)(*args, **options)

    return {name: Architecture("MONAI", build, shape)}


def _transformers(
    name: str, shape: tuple[int, ...] = TOKENS, **options: Any
) -> dict[str, Architecture]:
    def build() -> nn.Module:
        kind = getattr(load("transformers"), f"{name}Model")
        config = kind.config_class(**options)
        config.use_cache = False
        return kind(config)

    return {name: Architecture("transformers", build, shape)}


_SMALL: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_SMALL |= {"intermediate_size": 64}
_TEXT: dict[str, Any] = _SMALL | {"vocab_size": 100}
_VISION = _SMALL | {"image_size": 64}

ARCHITECTURES: dict[str, Architecture] = {
    **_torchvision("alexnet"),
    **_torchvision("vgg11_bn", (3, 32, 32)),
    **_torchvision("resnet18"),
    **_torchvision("resnext50_32x4d"),
    **_torchvision("densenet121"),
    **_torchvision("squeezenet1_1"),
    **_torchvision("googlenet", aux_logits=False, init_weights=False),
    **_torchvision("inception_v3", (3, 107, 107), aux_logits=False, init_weights=False),
    **_torchvision("mobilenet_v2"),
    **_torchvision("mobilenet_v3_small"),
    **_torchvision("mnasnet0_5"),
    **_torchvision("shufflenet_v2_x0_5"),
    **_torchvision("efficientnet_b0"),
    **_torchvision("regnet_y_400mf"),
    **_torchvision("convnext_tiny"),
    **_torchvision("swin_t"),
    **_torchvision("fcn_resnet50", weights_backbone=None),
    **_torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    **_torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
    **_torchvision("r3d_18", CLIP),
    **_torchvision("mc3_18", CLIP),
    **_torchvision("r2plus1d_18", CLIP),
    **_torchvision("swin3d_t", CLIP),
    **_timm("vit_tiny_patch16_224", img_size=64, depth=2),
    **_timm("cait_xxs24_224", img_size=64, depth=2),
    **_timm("xcit_nano_12_p16_224", depth=2),
    **_timm("eva02_tiny_patch14_224", (3, 56, 56), img_size=56, depth=2),
    **_timm("swinv2_tiny_window8_256", img_size=64, depths=(2, 2), num_heads=(3, 6)),
    **_timm("pvt_v2_b0"),
    **_timm("mixer_s32_224", img_size=64),
    **_timm("poolformer_s12"),
    **_timm("mobilevit_xxs"),
    **_timm("edgenext_xx_small"),
    **_timm("convnextv2_atto"),
    **_timm("nf_resnet26"),
    **_timm("resnetv2_50x1_bit"),
    **_timm("resnest14d"),
    **_timm("skresnet18"),
    **_timm("ghostnet_050"),
    **_timm("repvgg_a0"),
    **_timm("dla34"),
    **_timm("tf_efficientnet_lite0"),
    **_monai("UNet", 3, 1, 3, (8, 16, 32), (2, 2), num_res_units=2),
    **_monai("BasicUNet", 3, 1, 3, (8, 8, 16, 16, 32, 8)),
    **_monai("BasicUNetPlusPlus", 3, 1, 3, (4, 4, 8, 8, 16, 4)),
    **_monai("DynUNet", 3, 1, 3, [3] * 3, [1, 2, 2], [2, 2], filters=[8, 16, 32]),
    **_monai("AttentionUnet", 3, 1, 3, (8, 16, 32), (2, 2)),
    **_monai("SegResNet", 3, 8, 1, 3),
    **_monai("SegResNetDS", 3, 8, 1, 3),
    **_monai("VNet", 3, 1, 3, shape=(1, 32, 16, 16)),
    **_monai("HighResNet", 3, 1, 3, shape=(1, 12, 12, 12)),
    **_monai("UNETR", 1, 3, 32, 8, 48, 96, 4),
    **_monai("SwinUNETR", 1, 3, feature_size=12, shape=(1, 64, 32, 32)),
    **_monai("DenseNet", 3, 1, 3, 16, 8, (2, 2)),
    **_monai("AutoEncoder", 3, 1, 1, (8, 16), (2, 2)),
    **_monai("VoxelMorphUNet", 3, 2, 8, (8, 16, 16, 16), (8, 8), shape=(2, 16, 16, 16)),
    **_transformers("Bert", **_TEXT),
    **_transformers("Roberta", **_TEXT),
    **_transformers("DebertaV2", **_TEXT),
    **_transformers("GPT2", n_embd=32, n_layer=2, n_head=4),
    **_transformers("Llama", num_key_value_heads=2, **_TEXT),
    **_transformers("T5Encoder", d_model=32, d_kv=8, d_ff=64, num_layers=2, vocab_size=100),
    **_transformers("CLIPVision", IMAGE, **_VISION),
    **_transformers("Dinov2", IMAGE, **_VISION),
    **_transformers("Segformer", IMAGE),
    **_transformers("VideoMAE", (4, *IMAGE), num_frames=4, **_VISION),
}
