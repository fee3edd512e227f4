"""Models that would not train as in PyTorch are refused, with the cause."""

import inspect
import random
import re

import numpy as np
import pytest
import torch
from agreement import Computes, Square, check_step, trainer_for
from torch import nn
from torch.utils.checkpoint import checkpoint

import overspill


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, slope):
        return -slope


class Blocking(torch.autograd.Function):
    """Its forward calls no operator."""

    @staticmethod
    def forward(context, x, scale):
        context.scale = scale
        return x

    @staticmethod
    def backward(context, slope):
        return context.scale * slope, None


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(x, limit):
        return x.clamp(-limit, limit)

    @staticmethod
    def setup_context(_context, _inputs, _output):
        pass

    @staticmethod
    def backward(_, slope):
        return slope, None


def around(function, **members):
    return nn.Sequential(nn.Linear(4, 4), Computes(function, **members), nn.Linear(4, 3))


def refusal(model, kind=overspill.UnsupportedModelError):
    with pytest.raises(kind) as caught:
        trainer_for(model, torch.randn(6, 4), fallback=False)
    return str(caught.value)


def test_every_unsupported_operator_is_listed_with_its_module():
    model = around(
        lambda m, x: m.inner(x.cummax(1)[0]).lgamma() + torch.poisson(x),
        inner=Computes(lambda _, x: x.cumprod(1)),
    )
    lines = re.sub(rf" at {re.escape(__file__)}:\d+", " here", refusal(model)).splitlines()[1:]
    assert "fallback=False" in lines.pop()
    assert sorted(line.strip() for line in lines) == [
        "aten.cummax, in 1 (Computes) here",
        "aten.cumprod, in 1.inner (Computes) here",
        "aten.lgamma, in 1 (Computes) here",
        "aten.poisson, in 1 (Computes) here",
    ]


def hooked(_, x):
    x = x * 1
    if x.requires_grad:
        x.register_hook(lambda slope: slope * 2)  # Here.
    return x


def counting(model, x):
    model.seen += 1
    return x


def masked(_, x):
    x = x.clone()
    x[x > 0] = x[x < 0]  # Here.
    return x


def redrawn(model, x):
    x.requires_grad and x.register_hook(lambda slope: slope)

    def block(x):
        return nn.functional.dropout(x, training=model.training).tanh()

    x = checkpoint(block, x, use_reentrant=False)
    return checkpoint(block, x, use_reentrant=False, preserve_rng_state=False)  # Here.


def place_in(function):
    """A lambda's own line, or else the one that is marked."""
    lines, first = inspect.getsourcelines(function)
    line = first + next((row for row, text in enumerate(lines) if "# Here." in text), 0)
    return f"1 (Computes) at {inspect.getsourcefile(function)}:{line}"


OWN_GENERATOR = np.random.default_rng(0)
BOUND_EARLY, UNIFORM = Reverse.apply, np.random.uniform
CAUSES = {
    "custom autograd.Function Reverse in": lambda _, x: BOUND_EARLY(x),
    "Function StraightThrough in": lambda _, x: StraightThrough.apply(x, 0.1),
    "Function Blocking in": lambda _, x: Blocking.apply(x, 0.5),
    "a gradient hook": hooked,
    "preserve_rng_state=False": redrawn,
    "draws random numbers from NumPy": lambda _, x: x * (np.random.rand() < 2),
    "draws random numbers from NumPy or Python": lambda _, x: x.tanh() * (random.random() < 2),
    "draws random numbers": lambda _, x: x.tanh() * (UNIFORM() < 2),
    "freezes into constants": lambda _, x: x * float(OWN_GENERATOR.uniform(1, 2)),
    "aten.mean across the samples": lambda _, x: x - x.mean(0),
    "aten.softmax across the samples": lambda _, x: x.softmax(0),
    "aten.roll across the samples": lambda _, x: x + 1e-6 * x.roll(1, 0),
    "aten.matmul across the samples": lambda _, x: (x @ x.T) @ x,
    "depends on the other samples": lambda _, x: x[torch.arange(x.shape[0]) * 0],
    "aten.index by a mask": masked,
    "with the size of the batch": lambda _, x: x / x.shape[0],
    "place in the batch": lambda _, x: x + torch.arange(x.shape[0])[:, None],
    "aten.full_like with the size of the batch": lambda _, x: x + torch.full_like(x, x.shape[0]),
    "must not depend on the data": lambda _, x: x if x.sum() > 0 else -x,
    "tolist()": lambda _, x: x * x.tolist()[0][0],
    "stays on in evaluation mode": lambda _, x: nn.functional.dropout(x),
}
ACCUSATIONS = ["hook", "across the samples", "size of the batch", "unknown", "checkpoint"]


@pytest.mark.parametrize("cause", CAUSES)
def test_a_trap_is_named_with_its_module_and_line(cause):
    message = refusal(around(CAUSES[cause]))
    assert cause in message and place_in(CAUSES[cause]) in message
    true = cause + "checkpoint" * (CAUSES[cause] is redrawn)
    assert [
        one for one in ACCUSATIONS if one in message.replace(__file__, "") and one not in true
    ] == []


def test_only_the_hook_that_changes_a_gradient_is_named():
    model = around(lambda _, x: x * 1)
    model[1].register_full_backward_hook(lambda _, slopes, __: (2 * slopes[0],))
    model[2].register_full_backward_hook(lambda *_: None)
    assert refusal(model).endswith(": the trainer drops the backward hook of 1 (Computes)")


def test_a_cause_that_no_experiment_finds_is_called_unknown():
    def hidden(_, x):
        x = x * 1
        x.requires_grad and x.register_hook(lambda slope: slope)
        x.grad_fn and x.grad_fn.register_prehook(lambda slopes: (2 * slopes[0],))
        return x

    assert refusal(around(hidden)).endswith("the eager model's: the cause is unknown")


def test_layers_that_share_a_list_train_as_in_deep_supervision():
    def inner(m, x):
        m.heads[0] = m.head(x)
        return x.tanh()

    heads = [torch.zeros(1)]
    model = around(
        lambda m, x: m.inner(x) + m.heads[0],
        inner=Computes(inner, head=nn.Linear(4, 4), heads=heads),
        heads=heads,
    )
    x, y = torch.randn(5, 4), torch.randint(3, (5,))
    check_step(model, x, y).sync()
    expected = nn.functional.cross_entropy(model(x), y).item()  # It leaves a graph in the list.
    assert trainer_for(model, x).step(x, y) == pytest.approx(expected, 1e-5)


def test_sizes_and_constants_may_be_read_in_python():
    model = around(lambda _, x: x.view(int(x.size(0)), -1, 1).sum(torch.arange(2, 3).tolist()))
    check_step(model, torch.randn(5, 4), torch.randint(3, (5,)))


def test_taking_the_type_of_the_batch_joins_no_samples():
    model = around(lambda _, x: x * torch.arange(4).type_as(x))
    check_step(model, torch.randn(5, 4), torch.randint(3, (5,)))


def test_the_loss_the_optimizer_and_the_operators_are_refused_together():
    model = around(lambda _, x: x.cumprod(1))
    optimizer = torch.optim.Adam(model.parameters(), amsgrad=True, maximize=True)
    with pytest.raises(
        TypeError, match=r"(?s)a function.*amsgrad.*maximize.*aten\.cumprod"
    ) as caught:
        trainer_for(model, torch.randn(6, 4), loss="huber", optimizer=optimizer, fallback=False)
    assert isinstance(caught.value, overspill.UnsupportedModelError)


def test_a_buffer_that_the_model_changes_is_named():
    model = around(counting)
    model[1].register_buffer("seen", torch.zeros(()))
    assert "changing 1.seen in place" in refusal(model)
    assert model[1].seen == 0


def test_a_layer_that_is_not_registered_stays_fixed_as_in_pytorch():
    model = around(lambda m, x: m.hidden[0].to(x.dtype)(x), hidden=[nn.Linear(4, 4)])
    check_step(model, torch.randn(5, 4), torch.randint(3, (5,)))


def test_a_batch_size_that_is_written_into_the_model_is_named():
    model = around(lambda _, x: x.view(6, 4))
    assert f"{place_in(model[1].function)} raises RuntimeError" in refusal(model, ValueError)


def test_a_custom_function_whose_backward_is_the_true_one_is_taken():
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
        return x if model.generator.rand() < 2 else -x

    model = around(restless, calls=0, generator=np.random.RandomState(0))
    model[1].register_buffer("average", torch.zeros(()))
    assert "changes 1.calls, 1.generator, 1.average" in refusal(model)


class OwnNorm(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).relu()


def test_settings_that_no_trace_shows_are_named():
    hooked_weight = nn.Linear(4, 3)
    hooked_weight.weight.register_hook(torch.zeros_like)
    for cause, layer in [
        ("0 (Linear) has a hook", hooked_weight),
        ("momentum of None", OwnNorm(4, momentum=None)),
        ("max_norm", nn.Embedding(4, 4, max_norm=1)),
    ]:
        assert cause in refusal(nn.Sequential(layer))


def test_samples_that_mix_are_found_even_if_the_example_has_one_token():
    def mixing(model, x):
        return model.table(x).view(3, -1, 4).sum(0)

    tokens = torch.ones(4, 3, dtype=torch.long)
    with pytest.raises(overspill.UnsupportedModelError, match="view across the samples"):
        trainer_for(Computes(mixing, table=nn.Embedding(12, 4)), tokens)
