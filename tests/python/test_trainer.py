import copy
import os
import signal
import threading
import warnings

import pytest
import torch
from agreement import Computes, check_step, step_error, trainer_for
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import overspill


def network():
    return nn.Sequential(
        nn.Conv1d(2, 6, 3, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Flatten(), nn.Linear(18, 4)
    )


def batch(samples=5):
    return torch.randn(samples, 2, 5), torch.randint(4, (samples,))


def same(first, second):
    return all(torch.equal(tensor, second[name]) for name, tensor in first.items())


def two_groups(model):
    return [
        {"params": model[4].parameters(), "lr": 0.02, "weight_decay": 0},
        {"params": model[:4].parameters()},
    ]


SCHEDULERS = {
    "nesterov": lambda m: lr_scheduler.StepLR(
        optim.SGD(two_groups(m), 0.1, 0.9, weight_decay=0.05, nesterov=True), 2
    ),
    "adam": lambda m: lr_scheduler.OneCycleLR(
        optim.Adam(m.parameters(), eps=1e-3, weight_decay=0.1), 0.05, 8
    ),
    "adamw": lambda m: lr_scheduler.CosineAnnealingLR(
        optim.AdamW(two_groups(m), 0.01, (0.8, 0.9), weight_decay=0.5), 6
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_training_loop_follows_pytorch(name):
    model = network()
    eager, start = copy.deepcopy(model), model.state_dict()
    ours, theirs = SCHEDULERS[name](model), SCHEDULERS[name](eager)
    trainer = trainer_for(
        model, batch(1)[0], batch_size=5, optimizer=ours.optimizer, tile=2, clip_grad_norm=0.8
    )
    for x, y in 2 * list(DataLoader(TensorDataset(*batch(13)), 5, num_workers=1)):
        loss = nn.functional.cross_entropy(eager(x), y)
        assert trainer.step(x, y) == pytest.approx(loss.item(), rel=1e-4)
        loss.backward()
        nn.utils.clip_grad_norm_(eager.parameters(), 0.8)
        theirs.optimizer.step()
        theirs.optimizer.zero_grad()
        ours.step()
        theirs.step()
    assert step_error(start, eager.state_dict(), trainer.state_dict()) < 1e-3
    model.load_state_dict(trainer.state_dict())
    x = batch(12)[0]
    torch.testing.assert_close(trainer.predict(x), model.eval()(x))


def test_a_scheduler_may_bring_in_momentum():
    model = network()
    optimizer = optim.SGD(model.parameters(), 0.1)
    before = trainer_for(model, batch()[0], optimizer=optimizer)
    lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
    after = trainer_for(model, batch()[0], optimizer=optimizer)
    for x, y in (batch(), batch()):
        assert before.step(x, y) == after.step(x, y)
    assert same(before.state_dict(), after.state_dict())


def labels():
    return torch.randint(4, (5, 3)).index_fill(1, torch.tensor([1]), 2)


WEIGHTS = torch.tensor([1.0, 2.0, 0.5, 3.0])
LOSSES = {
    "smoothing": (nn.CrossEntropyLoss(label_smoothing=0.2, ignore_index=2), labels),
    "weights": (nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1, ignore_index=2), labels),
    "sum": (nn.CrossEntropyLoss(reduction="sum"), labels),
    "probabilities": (nn.CrossEntropyLoss(WEIGHTS), lambda: torch.randn(5, 4, 3).softmax(1)),
    "nll": (nn.NLLLoss(WEIGHTS, ignore_index=2), labels),
    "mse": (nn.MSELoss(), lambda: torch.randn(5, 4, 3)),
    "l1": (nn.L1Loss(reduction="sum"), lambda: torch.randn(5, 4, 3)),
    "bce": (
        nn.BCEWithLogitsLoss(WEIGHTS[:3], pos_weight=WEIGHTS[:, None]),
        lambda: torch.rand(5, 4, 3),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    loss, target = LOSSES[name]
    check_step(nn.Conv1d(2, 4, 3), batch()[0], target(), loss=loss)


def test_several_inputs_and_points_folded_into_the_batch():
    model = Computes(
        lambda m, x, scale: m.linear((x * scale[:, None, None]).flatten(0, 1)),
        linear=nn.Linear(5, 4),
    )
    check_step(model, (batch()[0], torch.arange(5)), torch.randint(4, (10,)))


def test_wrappers_tied_names_frozen_parameters_and_norms_in_evaluation_mode():
    inner = Computes(
        lambda m, x: m.body(m.first(x)),
        first=nn.BatchNorm1d(2),
        body=network(),
        unused=nn.BatchNorm1d(3),
    )
    inner.tied = inner.body[1]
    inner.body[0].requires_grad_(False)
    inner.first.running_mean.normal_()
    model = nn.DataParallel(inner).cpu()
    model.device_ids = []
    inner.first.eval()
    start, randomness = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    trainer_for(model, torch.zeros(1, 2, 5), batch_size=5)
    assert torch.equal(randomness, torch.get_rng_state())
    state = check_step(model, *batch()).state_dict()
    assert same(start, model.state_dict())
    changed = {name.split(".")[-2] for name in state if not torch.equal(state[name], start[name])}
    assert changed == {"first", "1", "4", "tied"}
    assert torch.equal(state["module.first.running_mean"], start["module.first.running_mean"])


def test_the_modes_of_the_model_are_followed():
    model, (x, y) = network().eval(), batch()
    trainer = trainer_for(model, x, optimizer=optim.SGD(model.parameters(), 0))
    with pytest.warns(UserWarning, match="call model.train"):
        assert trainer.step(x, y) == pytest.approx(
            nn.functional.cross_entropy(model(x), y).item(), 1e-5
        )
    model.train()
    assert trainer.step(x, y) == pytest.approx(
        nn.functional.cross_entropy(model(x), y).item(), 1e-5
    )
    torch.testing.assert_close(trainer.state_dict(), model.state_dict())


def test_a_bad_batch_is_named_and_changes_nothing():
    model, (x, y) = network(), batch()
    trainer, untouched = trainer_for(model, x), trainer_for(model, x)
    with_nan = x.index_fill(0, torch.tensor([3]), torch.nan)
    for kind, message, inputs, target in [
        (ValueError, "the input 'input' must have the shape [5, 2, 5], but has [5, 5, 2]", x.mT, y),
        (ValueError, "must have the shape [B, 2, 5], but has [2, 5]", x[0], y),
        (ValueError, "at most the shape [5, 2, 5], by batch_size, but has [6, 2, 5]", *batch(6)),
        (ValueError, "is empty", x[:0], y[:0]),
        (TypeError, "torch.float32 of shape [5, 2, 5], but is torch.float64", x.double(), y),
        (TypeError, "must be a tensor, not str", "x", y),
        (TypeError, "must be a tensor, not list", x.tolist(), y),
        (ValueError, "was given 2 inputs", (x, x), y),
        (ValueError, "sample 3 has NaN", with_nan, y),
        (
            ValueError,
            "the target must have the shape [5], for an output of [5, 4], but has [5, 1]",
            x,
            y[:, None],
        ),
        (TypeError, "the target must be integers", x, y.float()),
        (ValueError, "sample 4 has the label 4", x, torch.arange(5)),
    ]:
        with pytest.raises(kind) as caught:
            trainer.step(inputs, target)
        assert message in str(caught.value)
    model[0].requires_grad_(False)
    with pytest.raises(ValueError, match="make a new trainer"):
        trainer.step(x, y)
    model[0].requires_grad_(True)
    assert trainer.step(x, y) == untouched.step(x, y)
    assert same(trainer.state_dict(), untouched.state_dict())


def test_bad_options_are_named():
    model, x = network(), batch()[0]
    for kind, message, options in [
        (TypeError, "not RMSprop", {"optimizer": optim.RMSprop(model.parameters())}),
        (ValueError, "amsgrad", {"optimizer": optim.Adam(model.parameters(), amsgrad=True)}),
        (ValueError, "not the model's", {"optimizer": optim.Adam(network().parameters())}),
        (TypeError, "an instance .*HuberLoss", {"loss": nn.HuberLoss}),
        (ValueError, "reduction is 'none'", {"loss": nn.MSELoss(reduction="none")}),
        (ValueError, "device_memory: expected a size", {"device_memory": "lots"}),
        (ValueError, "tile must be from 1", {"tile": 0}),
        (ValueError, "no device 'tpu'", {"device": "tpu"}),
    ]:
        with pytest.raises(kind, match=message):
            trainer_for(model, x, **options)
    with pytest.raises(overspill.BudgetError, match="is too small") as caught:
        trainer_for(model, x, device_memory="1KiB")
    least = caught.value.least_bytes
    assert trainer_for(model, x, device_memory=least).plan["device_bytes"] <= least


def test_ctrl_c_leaves_a_whole_step():
    model, (x, y) = network(), batch()
    trainer, counted = (
        trainer_for(model, x, optimizer=optim.SGD(model.parameters(), 0.01)) for _ in range(2)
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            trainer.step(x, y)
    signal.signal(signal.SIGINT, previous)
    for _ in range(trainer.state_dict()["1.num_batches_tracked"]):
        counted.step(x, y)
    assert trainer.step(x, y) == counted.step(x, y)


def test_a_checkpoint_resumes_bit_for_bit(tmp_path):
    model, (x, y) = nn.Sequential(nn.Dropout(0.3), network()), batch()
    first, second = (
        trainer_for(model, x, optimizer=optim.Adam(model.parameters())) for _ in range(2)
    )
    first.step(x, y)
    first.save_checkpoint(tmp_path / "saved")
    second.load_checkpoint(tmp_path / "saved")
    assert first.step(x, y) == second.step(x, y)
    assert same(first.state_dict(), second.state_dict())
    with pytest.raises(OSError, match="absent"):
        first.save_checkpoint(tmp_path / "absent" / "saved")


def test_changed_attributes_are_followed_and_other_changes_are_named():
    model, (x, y) = network(), batch()
    optimizer = optim.SGD(model.parameters(), 0)
    trainer, other = trainer_for(model, x, optimizer=optimizer), network().state_dict()
    model.load_state_dict(other)
    with pytest.raises(ValueError, match=r"give others to trainer\.load_state_dict"):
        trainer.step(x, y)
    trainer.load_state_dict(other)
    for momentum in (0.1, 0.7):
        model[1].momentum = momentum
        trainer.step(x, y)
        model(x)
    torch.testing.assert_close(trainer.state_dict(), model.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.load_state_dict(trainer.state_dict())
        trainer.step(x, y)
    nn.init.zeros_(model[4].bias)
    with pytest.warns(UserWarning, match=r"4\.bias has changed"):
        trainer.step(x, y)
    optimizer.state[model[4].bias]["momentum_buffer"] = torch.ones(4)
    with pytest.raises(ValueError, match="state of its own"):
        trainer.step(x, y)
    model[2] = nn.ReLU()
    with pytest.raises(ValueError, match="other layers"):
        trainer.step(x, y)


def test_nested_inputs_and_an_output_that_is_not_trained_on():
    def forward(m, x):
        return m.head(x[0] * x[1]["gain"]).squeeze(), m.side(x[0])

    model = Computes(forward, head=nn.Linear(3, 1), side=nn.BatchNorm1d(3))
    inputs, target = ((torch.randn(5, 3), {"gain": torch.randn(5, 1)}),), torch.randn(5)
    with pytest.warns(UserWarning, match="only the first"):
        trainer = trainer_for(model, inputs, loss=nn.MSELoss())
    expected = nn.functional.mse_loss(model(*inputs)[0], target).item()
    assert trainer.step(inputs, target) == pytest.approx(expected, 1e-5)
    model.load_state_dict(trainer.state_dict())
    with pytest.raises(ValueError, match=r"'x\[1\]\[gain\]' must have the shape \[5, 1\]"):
        trainer.step(((inputs[0][0], {"gain": torch.randn(5, 2)}),), target)


def test_a_loss_that_is_not_finite_is_raised():
    model = Computes(lambda m, x: m.linear(x / x.sum(1, keepdim=True)), linear=nn.Linear(3, 2))
    trainer, y = trainer_for(model, torch.rand(2, 3)), torch.arange(2)
    with pytest.raises(ValueError, match="sample 0 has -inf"):
        trainer.step(torch.full((2, 3), -torch.inf), y)
    with pytest.raises(FloatingPointError, match="step 1 is nan"):
        trainer.step(torch.zeros(2, 3), y)
