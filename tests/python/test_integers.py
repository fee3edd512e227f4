"""Integers are exact over their whole range, or the user is told."""

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, check_step, trainer_for
from torch import nn

import overspill

ODD = (1 << 55) + 1  # Neither a float nor a double holds it.

# Each gives several integer or boolean tensors, from [batch, 3, 5] integers.
FUNCTIONS = {
    "arithmetic": lambda n: [
        n + ODD,
        n - n[:, :1],
        ODD - n,
        n * 3,
        n * n,
        -n,
        n.abs(),
        n.sign(),
        n**3,
        n.square(),
        n.floor(),
        n + (n > 0),
        (n > 0) * ODD,
        torch.add(n, n, alpha=5),
        n + torch.arange(5) * ODD,
        n.detach(),
    ],
    "comparisons": lambda n: [n == n[:, :1], n != n[:, :1], n > n[:, :1], n <= ODD, n.bool()],
    "choices": lambda n: [
        torch.where(n > n[:, :1], n, ODD),
        torch.where(n > n[:, :1], ODD, 2),
        n.masked_fill(n < n[:, :1], ODD),
        torch.maximum(n, n[:, :1]),
        torch.minimum(n, n[:, :1]),
        n.clamp(-ODD, ODD),
        n.relu(),
    ],
    "reductions": lambda n: [
        n.sum(2),
        n.amax(1),
        *n.min(2),
        n.argmax(2),
        n.cumsum(2),
        (n > n[:, :1]).sum(1),
        (n > n[:, :1]).cumsum(1),
        (n > n[:, :1]).all(2),
        n @ n.mT,
    ],
    "views": lambda n: [
        n.mT,
        n[:, 1:, ::2],
        n.repeat(1, 2, 1),
        n[:, :1].expand(-1, 4, -1),
        torch.cat([n, n > 0], 2),
        F.pad(n, (1, 2), value=7),
        F.pad(n, (1, 2), "circular"),
        n.flip(1),
        n.roll(2, 2),
        n[:, [2, -1, 0]],
        n.gather(2, n.argmin(2, keepdim=True)),
        assigned(n),
    ],
}


def assigned(n):
    n = n.clone()
    n[:, 0] += 1
    n[:, 1, :2] = ODD
    n[n < 0] = -ODD
    return n


def integers(base):
    return base + torch.randint(-4, 5, (4, 3, 5))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_integer_operators_are_exact(name):
    def results(n):
        return torch.cat([one.flatten(1).long() for one in FUNCTIONS[name](n)], 1)

    # The output is floats, so the model takes what PyTorch computed, and returns the difference.
    model = Computes(lambda m, n, known: (results(n) - known) * m.scale, scale=torch.ones(()))
    trainer = trainer_for(model, (integers(0), results(integers(0))), loss=nn.MSELoss(), tile=3)
    for base in (0, 1 << 24, -(1 << 31), 1 << 53, ODD, (1 << 63) - 5, 4 - (1 << 63)):
        n = integers(base)
        differences = trainer.predict((n, results(n) - 1))
        assert torch.equal(differences, torch.ones_like(differences)), base


def test_large_identifiers_pick_their_rows_of_an_embedding():
    model = Computes(lambda m, n: m.table(n - ODD).mean(1), table=nn.Embedding(6, 3))
    check_step(model, ODD + torch.randint(6, (5, 4)), torch.randint(3, (5,)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32])
def test_inputs_of_each_type_mix_with_floats(dtype):
    def forward(m, n):
        mixed = n / 4 + n.sum(1, keepdim=True) * 0.1 + (n > 0.5) + n.float().mean(1)[:, None]
        return m.linear(mixed.to(m.linear.weight.dtype))

    model = Computes(forward, linear=nn.Linear(4, 3))
    check_step(model, torch.randint(5, (6, 4)).to(dtype), torch.randint(3, (6,)))


@pytest.mark.parametrize(
    ("cause", "function"),
    [
        ("aten.div with rounding", lambda n: n.div(3, rounding_mode="floor")),
        ("aten.floor_divide", lambda n: n // 3),
        ("aten.remainder", lambda n: n % 3),
    ],
)
def test_an_operator_with_no_exact_kernel_is_left_to_pytorch_or_refused(cause, function):
    model = Computes(lambda m, n: function(n).flatten(1) * m.scale, scale=torch.ones(()))
    with pytest.raises(overspill.UnsupportedModelError, match=cause):
        trainer_for(model, integers(5), loss=nn.MSELoss(), fallback=False)
    numbers = integers(5)
    with pytest.warns(UserWarning, match=cause.split()[0]):
        trainer = trainer_for(model, numbers, loss=nn.MSELoss())
    assert torch.equal(trainer.predict(numbers), model(numbers))


def test_an_operator_that_goes_through_floats_is_pointed_out():
    model = Computes(lambda m, n: F.max_pool2d(n, 2).flatten(1) * m.scale, scale=torch.ones(()))
    numbers = torch.randint(100, (4, 3, 5))
    with pytest.warns(UserWarning, match="max_pool2d.* on integers is computed in 32-bit floats"):
        predicted = trainer_for(model, numbers, loss=nn.MSELoss()).predict(numbers)
    torch.testing.assert_close(predicted, model(numbers))


@pytest.mark.parametrize("persistent", [True, False])
def test_export_does_not_round_an_integer_buffer(persistent, tmp_path):
    model = nn.Linear(3, 2)
    model.register_buffer("ids", torch.tensor([ODD]), persistent=persistent)
    path = tmp_path / "model.safetensors"
    if persistent:
        with pytest.raises(ValueError, match="stores ids as floats"):
            overspill.export(model, torch.randn(4, 3), path)
    else:
        overspill.export(model, torch.randn(4, 3), path)
    assert path.exists() != persistent
