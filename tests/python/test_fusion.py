"""Imported attention and element-wise chains are fused, and train as before."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, check_step, trainer_for
from torch import nn

import overspill


@pytest.fixture
def operators(command, tmp_path):
    """Those of a model's training step after a pass."""

    def run(model, x, after="chaining"):
        overspill.export(model, x, tmp_path / "model.safetensors")
        text = command("plan", "--model", tmp_path / "model.safetensors", "--print-graph", after)
        return re.findall(r"= (\w+)\(", text)

    return run


def heads_of(x):
    return x.unflatten(2, (2, -1)).transpose(1, 2)


def written_out(q, k, v, mask):
    scores = (q @ k.mT / 2).masked_fill(~mask, -1e9)
    return scores.softmax(-1) @ v


ATTENTIONS = {
    "plain": lambda q, k, v, _: F.scaled_dot_product_attention(q, k, v),
    "causal": lambda q, k, v, _: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "masked": F.scaled_dot_product_attention,
    "written out": written_out,
}


def attending(attention):
    def forward(m, x):
        mask = (x[:, None, None, :, 0] > -1) | (torch.arange(x.shape[1]) == 0)
        y = attention(heads_of(m.q(x)), heads_of(m.k(x)), heads_of(m.v(x)), mask)
        return m.head(y.transpose(1, 2).flatten(2)).mean(1)

    layers = {"q": nn.Linear(4, 8), "k": nn.Linear(4, 8, False), "v": nn.Linear(4, 6)}
    return Computes(forward, head=nn.Linear(6, 3), **layers)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_stores_no_scores_and_moves_no_heads(name, operators):
    model, x = attending(ATTENTIONS[name]), torch.randn(5, 7, 4)
    found = operators(model, x)
    assert found.count("attention") == found.count("attention_gradient") == 1
    assert not {"matmul", "normalize_rows"} & set(found)
    assert found.count("gather") <= 1  # The mask's column.
    check_step(model, x, torch.randint(3, (5,)))


def test_attention_takes_memory_in_proportion_to_the_length():
    model = attending(ATTENTIONS["masked"])
    short, long = (
        trainer_for(model, torch.randn(2, n, 4)).plan["in_core_bytes"] for n in (256, 1024)
    )
    assert long < 4.1 * short


def test_attention_drops_the_weights_that_the_separate_nodes_drop():
    def dropping(keeps_scores):
        def forward(m, x):
            weights = m.drop((heads_of(m.q(x)) @ heads_of(x).mT).softmax(-1))
            y = weights @ heads_of(m.v(x)) + (0 * weights.sum(-1, True) if keeps_scores else 0)
            return y.mean((1, 2))

        torch.manual_seed(0)
        return Computes(forward, q=nn.Linear(4, 4), v=nn.Linear(4, 6), drop=nn.Dropout(0.4))

    x, y = torch.randn(5, 7, 4), torch.randint(3, (5,))
    trainers = [trainer_for(dropping(keeps), x, tile=2) for keeps in (False, True)]
    losses = [one.step(x, y) for one in trainers]
    assert losses[0] == pytest.approx(losses[1], 1e-5)
    torch.testing.assert_close(*(one.state_dict() for one in trainers))


CHAINS = {
    "silu": lambda _, x: x * x.sigmoid(),
    "mish": lambda _, x: x * F.softplus(x).tanh(),
    "gelu": lambda _, x: F.gelu(x),
    "gelu by erf": lambda _, x: 0.5 * x * (1 + (x / 2**0.5).erf()),
    "hard swish": lambda _, x: x * F.relu6(x + 3) / 6,
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_bias_and_an_activation_take_one_trip_each_way(name, operators):
    model = nn.Sequential(nn.Linear(4, 8), Computes(CHAINS[name]), nn.Linear(8, 3, False))
    x = torch.randn(5, 4)
    found = [one for one in operators(model, x) if not one.startswith(("linear", "bias"))]
    assert found == ["chain", "cross_entropy", "chain"]
    check_step(model, x, torch.randint(3, (5,)))


def test_squeeze_and_excite():
    def excite(m, x):
        x = F.silu(m.conv(x))
        x = x * m.grow(F.silu(m.shrink(x.mean((2, 3), True)))).sigmoid()
        return x.mean((2, 3))

    layers = {"conv": nn.Conv2d(3, 8, 3), "shrink": nn.Conv2d(8, 2, 1), "grow": nn.Conv2d(2, 8, 1)}
    check_step(Computes(excite, **layers), torch.randn(5, 3, 6, 7), torch.randint(8, (5,)))


@pytest.mark.parametrize("seed", range(6))
def test_random_formulas_with_broadcasting(seed):
    def forward(m, x):
        dice = random.Random(seed)
        x = m.layer(x)
        values = [x, m.scale, x[:, :1], x.mean(2, True), x[:, :1, :1]]
        for _ in range(24):
            a, b = dice.choice(values[-4:]), dice.choice(values)
            values.append(dice.choice([a + b, a * b.tanh(), a - 0.5 * b, a.sigmoid(), F.silu(a)]))
        return sum(values[-6:], x).mean(1)

    model = Computes(forward, layer=nn.Linear(4, 8), scale=torch.randn(8))
    check_step(model, torch.randn(5, 3, 4), torch.randint(8, (5,)))
