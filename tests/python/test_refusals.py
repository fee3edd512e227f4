"""Models that would not train as in PyTorch are refused, with the cause."""

import numpy as np
import pytest
import torch
from agreement import Computes, check_step, trainer_for
from torch import nn

import overspill


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, slope):
        return -slope


def around(function, **members):
    return nn.Sequential(nn.Linear(4, 4), Computes(function, **members), nn.Linear(4, 3))


def refusal(model, kind=overspill.UnsupportedModelError):
    with pytest.raises(kind) as caught:
        trainer_for(model, torch.randn(6, 4))
    return str(caught.value)


def test_every_unsupported_operator_is_listed_with_its_module():
    model = around(
        lambda m, x: m.inner(x.sort(1)[0]).lgamma() + torch.randn_like(x),
        inner=Computes(lambda _, x: x.cumprod(1)),
    )
    lines = refusal(model).splitlines()[1:]
    assert sorted(line.strip() for line in lines) == [
        "aten.cumprod, in 1.inner (Computes)",
        "aten.lgamma, in 1 (Computes)",
        "aten.randn_like, in 1 (Computes)",
        "aten.sort, in 1 (Computes)",
    ]


def hooked(_, x):
    x = x * 1
    if x.requires_grad:
        x.register_hook(lambda slope: slope * 2)
    return x


def counting(model, x):
    model.seen += 1
    return x


OWN_GENERATOR = np.random.default_rng(0)
CAUSES = {
    "Reverse in 1 (Computes)": lambda _, x: Reverse.apply(x),
    "a gradient hook": hooked,
    "1 (Computes) draws random numbers from NumPy": lambda _, x: x * (np.random.rand() < 2),
    "freezes into constants": lambda _, x: x * float(OWN_GENERATOR.uniform(1, 2)),
    "aten.mean across the samples": lambda _, x: x - x.mean(0),
    "aten.softmax across the samples": lambda _, x: x.softmax(0),
    "aten.roll across the samples": lambda _, x: x + 1e-6 * x.roll(1, 0),
    "aten.matmul across the samples": lambda _, x: (x @ x.T) @ x,
    "depends on the other samples": lambda _, x: x[(torch.arange(x.shape[0]) + 1) % x.shape[0]],
    "with the size of the batch": lambda _, x: x / x.shape[0],
    "use x.size(0) as it is": lambda _, x: x.view(int(x.size(0)), -1),
    "place in the batch": lambda _, x: x + torch.arange(x.shape[0])[:, None],
    "must not depend on the data": lambda _, x: x if x.sum() > 0 else -x,
    "aten.topk other than": lambda _, x: x.gather(1, x.topk(4)[1]),
    "stays on in evaluation mode": lambda _, x: nn.functional.dropout(x),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_trap_is_named(cause):
    assert cause in refusal(around(CAUSES[cause]))


def test_a_buffer_that_the_model_changes_is_named():
    model = around(counting)
    model[1].register_buffer("seen", torch.zeros(()))
    assert "changing 1.seen in place" in refusal(model)
    assert model[1].seen == 0


def test_a_layer_that_is_not_registered_stays_fixed_as_in_pytorch():
    model = around(lambda m, x: m.hidden[0].to(x.dtype)(x), hidden=[nn.Linear(4, 4)])
    check_step(model, torch.randn(5, 4), torch.randint(3, (5,)))


def test_a_batch_size_that_is_written_into_the_model_is_named():
    assert "1 (Computes) raises RuntimeError" in refusal(
        around(lambda _, x: x.view(6, 4)), ValueError
    )


def test_a_custom_function_whose_backward_is_the_true_one_is_taken():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, slope):
            return 2 * context.saved_tensors[0] * slope

    with pytest.warns(UserWarning, match="replaces the backward of Square in 1"):
        check_step(around(lambda _, x: Square.apply(x)), torch.randn(5, 4), torch.randint(3, (5,)))


def test_a_custom_backward_is_found_behind_a_head_of_zeros():
    model = around(lambda _, x: Reverse.apply(x))
    nn.init.zeros_(model[2].weight)
    assert "Reverse in 1" in refusal(model)
    assert not model[2].weight.any()


def test_state_that_a_trace_would_freeze_is_named():
    def restless(model, x):
        model.calls += 1
        model.average = 0.9 * model.average + 1
        return x if model.chance.rand() < 2 else -x

    model = around(restless, calls=0, chance=np.random.RandomState(0))
    model[1].register_buffer("average", torch.zeros(()))
    assert "changes 1.calls, 1.chance, 1.average" in refusal(model)


def test_settings_that_no_trace_shows_are_named():
    hooked_weight = nn.Linear(4, 3)
    hooked_weight.weight.register_hook(torch.zeros_like)
    for cause, layer in [
        ("0 (Linear) has a hook", hooked_weight),
        ("momentum of None", nn.BatchNorm1d(4, momentum=None)),
        ("max_norm", nn.Embedding(4, 4, max_norm=1)),
    ]:
        assert cause in refusal(nn.Sequential(layer))


def test_samples_that_mix_are_found_once_tokens_differ():
    def mixing(model, x):
        return model.table(x).view(3, -1, 4).sum(0)

    tokens = torch.ones(4, 3, dtype=torch.long)
    trainer = trainer_for(Computes(mixing, table=nn.Embedding(12, 4)), tokens)
    with pytest.raises(overspill.UnsupportedModelError, match="depends on the other samples"):
        trainer.step(torch.arange(12).view(4, 3), torch.arange(4))
