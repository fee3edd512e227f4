"""Each gradient's error against float64, over that of PyTorch's own autocast on the CPU."""

import argparse
import copy
import statistics
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

import overspill
from versus import models

PRECISIONS = {"bf16": (torch.bfloat16, 1.0), "fp16": (torch.float16, 256.0)}  # With loss scales.
SHAPES = {
    "convnet": (16, 28, 28, 1),
    "resnet18": (8, 64, 64, 3),
    "resnet50": (8, 64, 64, 3),
    "tsn-resnet50": (4, 2, 64, 64, 3),
    "vgg16": (4, 32, 32, 3),
    "dgcnn-cls": (8, 128, 3),
    "dgcnn-seg": (4, 128, 9),
}
BERTS: dict[str, dict[str, Any]] = {
    "bert": {},
    "small-bert": {
        "hidden_size": 96,
        "num_hidden_layers": 4,
        "intermediate_size": 256,
        "vocab_size": 500,
    },
}


def problem(name: str) -> tuple[nn.Module, list[Tensor], Tensor]:
    """A model with random weights, its inputs and their labels."""
    if name in BERTS:
        config = transformers.BertConfig(
            hidden_dropout_prob=0, attention_probs_dropout_prob=0, num_labels=10, **BERTS[name]
        )
        mask = (torch.arange(32) < torch.linspace(32, 16, 8)[:, None]).long()
        model: nn.Module = transformers.BertForSequenceClassification(config).train()
        return model, [torch.randint(500, mask.shape), mask], torch.randint(10, (8,))
    shape = SHAPES[name]
    labels = torch.randint(10, shape[: 2 if name == "dgcnn-seg" else 1])
    return models.build(name, shape[-1], 10), [torch.randn(shape)], labels


def gradients(
    model: nn.Module, inputs: list[Tensor], labels: Tensor, precision: str | None
) -> dict[str, Tensor]:
    dtype, scale = PRECISIONS[precision] if precision else (None, 1.0)
    without_dropout = patch.object(functional, "dropout", lambda x, *_args, **_kwargs: x)
    with without_dropout, torch.autocast("cpu", dtype, enabled=bool(precision)):
        output = model(*inputs)
        loss = functional.cross_entropy(getattr(output, "logits", output), labels)
    names, parameters = zip(*model.named_parameters(), strict=True)
    found = torch.autograd.grad(loss * scale, parameters)
    return {name: one.double() / scale for name, one in zip(names, found, strict=True)}


def error_ratios(name: str, device: str = "cpu") -> dict[str, dict[str, float]]:
    """By precision, and then by tensor."""
    model, inputs, labels = problem(name)
    doubles = [x.double() if x.is_floating_point() else x for x in inputs]
    exact = gradients(copy.deepcopy(model).double(), doubles, labels, None)
    wrapped = overspill.wrap(copy.deepcopy(model), device=device, tile=3, measure=False)
    ratios = {}
    for precision in PRECISIONS:
        ours, theirs = (gradients(one, inputs, labels, precision) for one in (wrapped, model))
        ratios[precision] = {
            key: float((ours[key] - true).norm() / (theirs[key] - true).norm())
            for key, true in exact.items()
        }
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*SHAPES, *BERTS], default=[*SHAPES, "bert"])
    print("| Model | Precision | Median | Worst | In |\n|---|---|---|---|---|")
    for name in parser.parse_args().only:
        torch.manual_seed(0)
        for precision, ratios in error_ratios(name).items():
            worst, median = max(ratios, key=ratios.__getitem__), statistics.median(ratios.values())
            print(
                f"| {name} | {precision} | {median:.2f} | {ratios[worst]:.2f} | {worst} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
