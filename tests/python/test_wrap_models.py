"""What a wrapped model may do in its `forward`."""

import collections
import dataclasses
import functools
import random
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, Square
from loops import check_loop, check_model, encoder, gradients, images, tiled
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error:the batch cannot be cut")


def between(function, **members):
    return nn.Sequential(nn.Linear(4, 4), Computes(function, **members), nn.Linear(4, 3))


def after(function):
    return nn.Sequential(
        nn.Linear(4, 4, False), nn.BatchNorm1d(4), nn.Linear(4, 4), Computes(function)
    )


def counting(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return x * m.calls


def without_gradient(_, x):
    with torch.no_grad():
        scale = x.abs().amax(1, keepdim=True)
    return x / scale + x.detach().sin()


def assigning(_, x):
    x = x.clone()
    x[:, 1] *= x[:, 0].detach().clone().cos()
    return x.mul_(2).unsqueeze_(1).squeeze_(1)


INSIDE = {
    "a counter": counting,
    "no_grad and detach": without_gradient,
    "assignment": assigning,
    "a true custom backward": lambda _, x: Square.apply(x),
    "noise": lambda _, x: x + x.exp() * torch.randn_like(x),
    "a branch on a random number": lambda _, x: x.sin() if torch.rand(()) < 0.5 else x.tanh(),
    "a branch on Python's generator": lambda _, x: x * random.Random(0).random(),
    "the mean of the batch": lambda _, x: x - x.mean(0),
    "a checkpoint": lambda _, x: checkpoint(torch.tanh, x, use_reentrant=False),
    "a reentrant checkpoint": lambda _, x: checkpoint(torch.tanh, x, use_reentrant=True),
    "a named card": lambda _, x: x + torch.ones(4, device=x.device).to(x),
    "indices by sample": lambda _, x: x.flatten()[
        torch.arange(len(x))[:, None] * 4 + torch.tensor([3, 1, 1, 0])
    ],
}
AT_THE_END = {
    "a mean": lambda _, x: x.square().mean(),
    "a ratio of sums": lambda _, x: (x.sigmoid().sum(0) / x.square().sum(0)).log().max(),
    "a division by the size": lambda _, x: x.tanh().sum() / len(x),
    "a softmax of a sum": lambda _, x: x.tanh().sum(0).softmax(0),
    "pairs of samples": lambda _, x: F.cross_entropy(x @ x.T, torch.arange(len(x))),
    "an operator without a kernel": lambda _, x: x.sort(1)[0].cumprod(1),
    "other types": lambda _, x: (x.double(), x > 0, x.argmax(1), x.detach(), x.T, x[:, :2]),
    "one tensor twice": lambda _, x: [x, x],
}


@pytest.mark.parametrize("name", INSIDE)
def test_between_layers(name):
    check_model(lambda: between(INSIDE[name]), steps=3)


@pytest.mark.parametrize("name", AT_THE_END)
def test_after_the_layers(name):
    check_model(lambda: after(AT_THE_END[name]))


JOINING = {
    "softmax": lambda _, x: x.softmax(0),
    "view": lambda _, x: x.view(7, 4),
    "loop": lambda _, x: torch.stack([row.tanh() for row in x]),
    "flip": lambda _, x: x * x.flip(0),
}


@pytest.mark.parametrize("name", JOINING)
def test_a_model_that_joins_samples_runs_as_one_tile_and_says_so(name):
    with pytest.warns(UserWarning, match=r"cannot be cut into tiles.*1 \(Computes\) at"):
        check_model(lambda: between(JOINING[name]))


LAYERS = {
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(4, 4)),
    "the older spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(4, 4)),
    "a cumulative average": lambda: nn.BatchNorm1d(4, momentum=None),
    "no statistics": lambda: nn.BatchNorm1d(4, track_running_stats=False),
    "DataParallel": lambda: nn.DataParallel(nn.Linear(4, 4)),
    "torch.compile": lambda: torch.compile(nn.Linear(4, 4), backend="eager"),
    "one norm twice": lambda: nn.Sequential(*[nn.BatchNorm1d(4), nn.Tanh()] * 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    check_model(
        lambda: nn.Sequential(nn.Linear(4, 4, False), LAYERS[name](), nn.Tanh(), nn.Linear(4, 3))
    )


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float


def test_arguments_of_every_kind():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)

        def forward(self, mode, batch, *, extra=None, shift=None):
            y = getattr(torch, mode)(self.layer(batch.x)) * batch.scale
            return Batch(y if extra is None else y * extra["mask"] + shift, 0)

    def loop(wrap):
        model, shift = wrap(Model()), torch.randn(4, requires_grad=True)
        first = model("sin", Batch(torch.randn(7, 4), 2))
        extra = {"mask": torch.rand(7, 1) < 0.5}
        second = model(batch=Batch(first.x, 0.5), mode="tanh", extra=extra, shift=shift)
        second.x.sum().backward()
        return first.x, second.x, shift.grad, gradients(model)

    check_loop(loop)


def test_outputs_that_the_model_collects_in_a_list():
    def collecting(m, x):
        m.features.clear()
        for layer in m.layers:
            m.features.append(x := layer(x))
        m.penalty = m.layers[-1].weight.square().sum()
        return x

    def loop(wrap):
        model = wrap(Computes(collecting, layers=encoder(), features=[]))
        for _ in range(2):
            model(images())
            (
                model.features[0].mean() + model.features[-1].square().sum() + model.penalty
            ).backward()
        return model.features, gradients(model)

    check_loop(loop)


def test_a_buffer_that_the_model_updates_and_a_state_that_it_carries():
    def tracking(m, x):
        y, m.state = m.cell(x[:, None], None if m.state is None else m.state.detach())
        m.centre.mul_(0.5).add_(y.detach().mean((0, 1)))
        return y

    def build():
        model = Computes(tracking, cell=nn.GRU(4, 4, batch_first=True), state=None)
        model.register_buffer("centre", torch.zeros(4))
        return model

    with pytest.warns(UserWarning, match="cannot be cut"):
        check_model(build, steps=3)


def test_a_model_that_returns_its_own_loss():
    def with_loss(m, x, labels):
        logits = m.body(x)
        return F.cross_entropy(logits, labels, ignore_index=0, label_smoothing=0.1), logits

    check_model(
        lambda: Computes(with_loss, body=encoder()), lambda: (images(), torch.arange(7) % 4)
    )


def test_a_transformer_whose_steps_come_first():
    def build():
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu")
        return nn.Sequential(nn.Embedding(9, 8), Computes(lambda _, x: x.transpose(0, 1)), layer)

    check_model(build, lambda: (torch.randint(9, (7, 5)),))


def test_a_mask_between_as_many_steps_as_there_are_samples():
    mask = nn.Transformer.generate_square_subsequent_mask(7)
    check_model(
        lambda: nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True),
        lambda: (torch.randn(7, 7, 8), mask),
    )


def test_a_language_model_with_its_cache_and_its_loss():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}

    def loop(wrap):
        model = wrap(LlamaForCausalLM(LlamaConfig(vocab_size=9, num_hidden_layers=1, **sizes)))
        tokens = torch.randint(9, (7, 5))
        outputs = model(tokens, labels=tokens)
        outputs.loss.backward()
        return (
            type(outputs),
            outputs.logits,
            outputs.past_key_values.layers[0].keys,
            gradients(model),
        )

    check_loop(loop)


def test_the_backbone_of_a_detector():
    from torchvision.models.detection import FCOS
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    def loop(wrap):
        backbone = nn.Sequential(*encoder()[:2], nn.Conv2d(6, 32, 1))
        backbone.out_channels = 32
        anchors = AnchorGenerator(((8,),), ((1.0,),))
        model = FCOS(backbone, 3, min_size=32, max_size=32, anchor_generator=anchors)
        model.backbone = wrap(model.backbone)
        targets = [{"boxes": torch.tensor([[2.0, 3, 20, 25]]), "labels": torch.tensor([1])}] * 4
        losses = model(list(images(4, 32)), targets)
        sum(losses.values()).backward()
        return losses, gradients(model.backbone)

    check_loop(loop, tolerance=5e-3)


class Schedule:
    __slots__ = ("steps",)

    def __init__(self):
        self.steps = 0

    def step(self):
        self.steps += 1
        return self.steps


def test_the_trial_call_leaves_no_trace_in_what_the_model_or_its_hooks_reach():
    def restless(m, x):
        m.count += 1
        return x * m.schedule.step() * m.generator.uniform(1, 2) * float(m.count[0])

    def loop(wrap):
        state = {
            "schedule": Schedule(),
            "generator": np.random.default_rng(0),
            "count": np.zeros(1),
        }
        model, total = wrap(between(restless, **state)), 0
        queue, by_number, records = collections.deque(), {}, []

        def hook(_module, _inputs, y):
            nonlocal total
            total = total + y.abs().mean()
            queue.append(y)
            by_number[len(by_number)] = {"out": [y]}
            records.append(types.SimpleNamespace(y=y))

        model[0].register_forward_hook(hook)
        outputs = [model(torch.randn(count, 4)) for count in (7, 5)]
        (total + sum(y.sum() for y in (*outputs, *queue))).backward()
        return outputs, total, list(queue), by_number, [one.y for one in records], gradients(model)

    check_loop(loop)


def test_a_cache_outside_the_model_gets_values():
    def loop(wrap):
        ramp = functools.cache(lambda count: torch.ones(count, 1) * torch.arange(4))
        model = wrap(between(lambda _, x: x + ramp(len(x))))
        return model(torch.randn(4, 4)), ramp(8)

    check_loop(loop)


def test_outputs_that_share_memory_still_do():
    def loop(wrap):
        model = wrap(after(lambda _, x: (x, x[:, :2], x.detach())))
        whole, part, fixed = model(torch.randn(7, 4))
        whole /= 0.1
        (part.square().sum() + whole.sin().sum()).backward()
        return whole, part, fixed, gradients(model)

    check_loop(loop)


def test_weights_and_buffers_that_are_changed_through_data():
    def masking(m, x):
        m.layer.weight.data *= torch.eye(4)
        m.mean.data = 0.5 * m.mean.data + x.data.mean(0)
        return m.layer(x)

    def build():
        model = Computes(masking, layer=nn.Linear(4, 4))
        model.register_buffer("mean", torch.zeros(4))
        return model

    check_model(build)


def test_an_input_that_is_a_parameter_or_asks_for_its_gradient_inside():
    def loop(wrap):
        model = wrap(Computes(lambda m, x: m.layer(x.requires_grad_()), layer=nn.Linear(4, 4)))
        inputs = [nn.Parameter(torch.randn(7, 4)), torch.randn(7, 4)]
        for x in inputs:
            model(x).square().sum().backward()
        assert getattr(model, "plan", True)
        return [x.grad for x in inputs]

    check_loop(loop)


def test_numbers_that_would_differ_from_pytorchs_give_a_warning():
    model = tiled(Computes(lambda m, x: m.layer((x - 128).float()), layer=nn.Linear(4, 4)))
    for dtype, words in ((torch.uint8, "does not wrap around"), (torch.float64, "'x' .* rounded")):
        with pytest.warns(UserWarning, match=words):
            model(torch.ones(7, 4, dtype=dtype))
