"""Random numbers inside a model, and buffers that a model changes."""

import copy

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, trainer_for
from loops import assert_same, check_model
from torch import nn

import overspill

DRAWS = {  # With the mean and the deviation.
    "rand": (lambda x: torch.rand(x.shape), 0.5, 12**-0.5),
    "randn_like": (torch.randn_like, 0, 1),
    "randint": (lambda x: torch.randint(3, 7, x.shape), 4.5, 1.25**0.5),
    "bernoulli": (lambda x: torch.bernoulli(x.detach() * 0.2), 0.2, 0.4),
    "normal": (lambda x: torch.normal(x.detach() * 2, 3.0), 2, 3),
    "uniform_": (lambda x: torch.empty_like(x).uniform_(-1, 5), 2, 3**0.5),
    "exponential_": (lambda x: torch.empty_like(x).exponential_(4), 0.25, 0.25),
}


def drawing(draw, **options):
    """A trainer whose model returns what it draws, and whose loss has the slope 1."""
    model = Computes(lambda m, x: m.weight * draw(x * m.weight), weight=torch.ones(4000))
    x, optimizer = torch.ones(6, 4000), torch.optim.SGD(model.parameters(), 0)
    trainer = trainer_for(
        model, x, keep_outputs=True, optimizer=optimizer, loss=nn.L1Loss(), **options
    )

    def step():
        trainer.step(x, -99 * x)
        return trainer.outputs

    return step


@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_their_distribution_and_follow_the_seed_and_not_the_tile(name):
    draw, mean, deviation = DRAWS[name]
    step = drawing(draw)
    first, second = step(), step()
    assert first.mean().item() == pytest.approx(mean, abs=0.03 * deviation)
    assert first.std().item() == pytest.approx(deviation, rel=0.04)
    assert (torch.cat([first, second]).corrcoef() - torch.eye(12)).abs().max() < 0.07
    assert torch.equal(drawing(draw, tile=4)(), first)
    assert not torch.equal(drawing(draw, seed=1)(), first)


def test_a_draw_without_the_batch_is_the_same_for_all_samples():
    found = drawing(lambda x: x * torch.randn(4000), tile=4)()
    assert found.std() > 0.9
    assert (found == found[0]).all()


def test_recomputed_draws_repeat_and_each_prediction_gets_new_ones():
    def noisy(model, x):
        for layer in model.layers:
            x = layer(x * torch.randn_like(x)).tanh()
        return x

    model = Computes(noisy, layers=nn.ModuleList(nn.Linear(8, 8) for _ in range(6)))
    x, states = torch.randn(4, 900, 8), []
    least = trainer_for(model, x, tile=4).plan["minimum_device_bytes"]
    for budget in (None, 2 * least):
        trainer = trainer_for(
            model, x, tile=4, device_memory=budget, strategy="recompute", loss=nn.MSELoss()
        )
        trainer.step(x, x)
        states.append(trainer.state_dict())
    assert trainer.plan["recomputed_tasks"] > 0
    assert_same(*states, 0)
    assert not torch.equal(trainer.predict(x), trainer.predict(x))


class Standardised(nn.Conv2d):
    def forward(self, x):
        flat = self.weight.reshape(1, self.out_channels, -1)
        weight = F.batch_norm(flat, None, None, training=True, momentum=0.0)
        return F.conv2d(x, weight.reshape_as(self.weight), self.bias)


LAYERS = {
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(
        nn.Conv2d(3, 4, 3), n_power_iterations=2
    ),
    "older spectral norm": lambda: nn.utils.spectral_norm(nn.ConvTranspose2d(3, 4, 3)),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)),
    "standardised weights": lambda: Standardised(3, 4, 3),
    "no momentum": lambda: nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4, momentum=None)
    ),
}


def around(name):
    return nn.Sequential(LAYERS[name](), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.filterwarnings("error::UserWarning", "ignore:the model .* its weights are stale")
@pytest.mark.parametrize("name", LAYERS)
def test_state_that_follows_from_the_weights_moves_as_in_pytorch(name, tmp_path, command):
    model = around(name)
    plain, x = around(name), torch.randn(5, 3, 6, 6)
    plain.load_state_dict(copy.deepcopy(model.state_dict()))
    trainer, optimizer = trainer_for(model, x, tile=2), torch.optim.SGD(plain.parameters(), 1.0)
    for samples in (5, 3, 5):
        x, y = torch.randn(samples, 3, 6, 6) + samples, torch.randint(4, (samples,))
        trainer.step(x, y)
        optimizer.zero_grad()
        F.cross_entropy(plain(x), y).backward()
        optimizer.step()
    assert_same(dict(trainer.state_dict()), dict(plain.state_dict()))
    assert_same(trainer.predict(x), plain.eval()(x).detach())
    assert trainer.plan["host_operators"] == []
    check_model(lambda: around(name), lambda: (torch.randn(5, 3, 6, 6),), steps=10)
    overspill.export(around(name), x, tmp_path / "model.safetensors")
    assert "fits" in command("plan", "--model", tmp_path / "model.safetensors", "--device", "cpu")


def test_a_step_whose_loss_is_not_finite_leaves_the_buffers_alone():
    model, x = around("older spectral norm"), torch.randn(5, 3, 6, 6)
    trainer = trainer_for(model, x, loss=nn.MSELoss())
    with pytest.raises(FloatingPointError):
        trainer.step(x, torch.full((5, 4), 1e30))
    assert_same(dict(trainer.state_dict()), dict(model.state_dict()), 0)
