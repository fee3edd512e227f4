"""What passes between a trainer and the user's model and optimiser."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from agreement import Computes, trainer_for
from torch import nn, optim

import overspill

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OPTIMIZERS = {
    "sgd": lambda groups: optim.SGD(groups, 0.1, 0.9, weight_decay=0.01),
    "adam": lambda groups: optim.Adam(groups, 0.01, eps=1e-3, weight_decay=0.1),
    "adamw": lambda groups: optim.AdamW(groups, 0.01, (0.8, 0.9), 1e-3, weight_decay=0.5),
}


def batch(number=0):
    generator = torch.Generator().manual_seed(number)
    return torch.randn(5, 2, 5, generator=generator), torch.randint(4, (5,), generator=generator)


class Script:
    """A model with filters, a norm, a frozen and an unused layer, two groups and a scheduler."""

    def __init__(self, kind="adam", dropout=0.0):
        body = nn.Sequential(nn.Conv1d(2, 6, 3, bias=False), nn.BatchNorm1d(6), nn.Tanh())
        self.model = nn.Sequential(
            nn.Conv1d(2, 2, 1).requires_grad_(False),
            body,
            Computes(flatten, unused=nn.Linear(2, 2)),
            nn.Dropout(dropout),
            nn.Linear(18, 4),
        )
        self.optimizer = OPTIMIZERS[kind](
            [
                {"params": self.model[4].parameters(), "lr": 0.02},
                {"params": self.model[:4].parameters()},
            ]
        )
        self.scheduler = optim.lr_scheduler.ExponentialLR(self.optimizer, 0.8)
        self.trainer = None

    def start(self, **options):
        self.trainer = trainer_for(
            self.model, batch()[0], optimizer=self.optimizer, tile=2, **options
        )
        return self

    def train(self, *numbers):
        """In PyTorch, if there is no trainer."""
        for x, y in map(batch, numbers):
            if self.trainer:
                self.trainer.step(x, y)
            else:
                nn.functional.cross_entropy(self.model(x), y).backward()
                self.optimizer.step()
                self.optimizer.zero_grad()
            self.scheduler.step()
        return self

    def save(self):
        if self.trainer:
            self.trainer.sync()
        file = io.BytesIO()
        torch.save([one.state_dict() for one in (self.model, self.optimizer, self.scheduler)], file)
        return file.getvalue()

    def load(self, saved):
        states = torch.load(io.BytesIO(saved))
        for one, state in zip((self.model, self.optimizer, self.scheduler), states, strict=True):
            one.load_state_dict(state)
        return self


def flatten(_, x):
    return x.flatten(1)


def assert_agree(ours, theirs, tolerance=1e-4):
    states = [torch.load(io.BytesIO(script.save())) for script in (ours, theirs)]
    first, second = ((weights, optimizer["state"]) for weights, optimizer, _ in states)
    torch.testing.assert_close(first, second, rtol=tolerance, atol=tolerance / 50)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_checkpoints_resume_in_both_directions(kind):
    unbroken = Script(kind).train(0, 1)
    saved = unbroken.save()
    early, late = Script(kind).load(saved).start(), Script(kind).start().load(saved)
    for script in (unbroken, early, late):
        script.train(2, 3)
    assert_agree(early, unbroken)
    assert_agree(late, early, 0)
    late.train(7, 8).load(saved).train(2, 3)
    assert_agree(late, early, 0)
    assert_agree(Script(kind).load(early.save()).train(4), unbroken.train(4))
    assert_agree(early.train(4), unbroken)


@pytest.mark.parametrize("kind", ["adam", "adamw"])
def test_a_layer_that_thaws_counts_its_own_steps(kind, tmp_path):
    theirs = Script(kind).train(0, 1, 2)
    theirs.model[0].requires_grad_(True)
    ours, resumed = Script(kind).load(theirs.save()), Script(kind)
    for script in (ours, resumed):
        script.model[0].requires_grad_(True)
        script.start()
    ours.train(3).trainer.save_checkpoint(tmp_path / "saved")
    resumed.trainer.load_checkpoint(tmp_path / "saved")
    resumed.optimizer.load_state_dict(
        {"state": {}, "param_groups": theirs.train(3).optimizer.state_dict()["param_groups"]}
    )
    assert_agree(ours.train(4), theirs.train(4))
    assert_agree(resumed.train(4), ours, 0)


def test_adam_resumes_with_the_dropout_of_an_unbroken_run():
    unbroken = Script(dropout=0.5).start().train(0, 1)
    resumed = Script(dropout=0.5).load(unbroken.save()).start()
    assert_agree(resumed.train(2), unbroken.train(2), 0)


def test_a_loaded_state_may_bring_in_momentum():
    theirs, ours = Script("sgd").train(0), Script("sgd")
    for group in ours.optimizer.param_groups:
        group["momentum"] = 0
    assert_agree(ours.start().load(theirs.save()).train(1), theirs.train(1))


def test_changes_after_sync_are_trained_on():
    theirs = Script()
    ours = Script().load(theirs.save()).start()
    for script in (ours, theirs):
        script.train(0).save()
        script.model[4].weight.data.clamp_(-0.1, 0.1)
        script.model[1][1].running_mean.zero_()
        del script.optimizer.state[script.model[4].bias]
    assert_agree(ours.train(1), theirs.train(1))


def test_an_older_state_without_its_weights_is_reported():
    script = Script().start().train(0)
    older = torch.load(io.BytesIO(script.save()))[1]
    weights = script.train(1).trainer.state_dict()
    script.optimizer.load_state_dict(older)
    with pytest.warns(UserWarning, match="has not loaded all its weights"):
        torch.testing.assert_close(script.trainer.state_dict(), weights)


@pytest.mark.parametrize("method", ["sync", "state_dict"])
def test_weights_that_only_the_model_has_loaded_are_not_passed_over_silently(method):
    script = Script().start()
    best = script.trainer.state_dict()
    script.train(0).model.load_state_dict(best)
    with pytest.warns(UserWarning, match="the trainer has its own weights"):
        getattr(script.trainer, method)()


def test_a_state_that_does_not_suit_is_named():
    script = Script().train(0).start()
    state = script.optimizer.state[script.model[4].bias]
    for message, wrong in [(r"is \[5\]", torch.ones(5)), ("is not finite", torch.ones(4) / 0)]:
        state["exp_avg"] = wrong
        with pytest.raises(ValueError, match=rf"exp_avg of 4\.bias {message}"):
            script.train(1)
    script.load(Script("adamw").save())
    with pytest.raises(ValueError, match="decoupled_weight_decay has changed"):
        script.train(1)


def test_each_use_of_what_is_stale_warns_once_at_the_users_line(tmp_path):
    script, x = Script().start().train(0), batch()[0]
    model = script.model.eval()
    uses = [
        lambda: model(x),
        lambda: model[1](x),
        model.state_dict,
        model[4].state_dict,
        script.optimizer.state_dict,
        lambda: torch.save(model, io.BytesIO()),
        lambda: copy.deepcopy(model),
    ]
    imports = [
        lambda: trainer_for(model, x),
        lambda: overspill.export(model.train(), x, tmp_path / "own"),
    ]
    for use in uses + imports:
        with pytest.warns(UserWarning, match=r"stale.*trainer\.sync\(\)") as caught:
            use()
        assert len(caught) == 1 and "site-packages" not in caught[0].filename
    model[0](x)  # It is frozen.
    with pytest.warns(UserWarning, match="pickled"):
        pickled = pickle.dumps(model)
    assert b"overspill._" not in pickled
    pickle.loads(pickled)(x)
    script.trainer.sync()
    assert b"overspill" not in pickle.dumps(model)
    for use in uses:
        use()


def test_the_trainers_own_work_and_handing_back_the_weights_do_not_warn(tmp_path):
    script, (x, y) = Script().start(dynamic_shapes=True).train(0), batch()
    model, trainer = script.model, script.trainer
    model[1].eval()
    trainer.step(x, y)
    trainer.save_checkpoint(tmp_path / "saved")
    model.load_state_dict(trainer.state_dict())
    assert b"overspill" not in pickle.dumps(model)
    torch.testing.assert_close(model.eval()(x), trainer.predict(x))
    trainer.load_state_dict(model.state_dict())
    model(x)
    model.train()
    trainer.step(x, y)
    trainer.sync()
    trainer.load_checkpoint(tmp_path / "saved")
    with pytest.warns(UserWarning, match="stale"):
        model.state_dict()


def test_a_compiled_model_in_16_bits_is_synced_without_rounding_the_trainers_weights():
    model, y = torch.compile(nn.Linear(3, 2).bfloat16()), torch.arange(2)
    x = torch.randn(2, 3, dtype=torch.bfloat16)
    unbroken, synced = trainer_for(copy.deepcopy(model), x), trainer_for(model, x)
    for _ in range(2):
        assert synced.step(x, y) == unbroken.step(x, y)
        synced.sync()
        torch.testing.assert_close(model.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_a_stale_model_does_not_keep_its_trainer():
    script = Script().start().train(0)
    trainer, script.trainer = weakref.ref(script.trainer), None
    gc.collect()
    assert trainer() is None
    with pytest.warns(UserWarning, match="stale"):
        script.model.state_dict()
