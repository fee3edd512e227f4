"""What test_ranks.py runs under torchrun. Each rank compares itself with one plain process."""

import copy
import os
import sys
import time
from contextlib import nullcontext
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import overspill

RANK = int(os.environ["RANK"])
EVEN, UNEVEN = (slice(0, 4), slice(4, 8))[RANK], (slice(0, 5), slice(5, 8))[RANK]


def make(dropout=0.0, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.Tanh(), nn.Dropout(dropout)]
    head = [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.BatchNorm1d(32), nn.Linear(32, 4)]
    return nn.Sequential(*layers, *head)


def batch(seed):
    draws = torch.Generator().manual_seed(seed)
    x = torch.randn(8, 3, 8, 8, generator=draws) * torch.arange(1, 9).view(8, 1, 1, 1)
    return x, torch.randint(4, (8,), generator=draws)


def check(state, expected):
    for name, value in state.items():
        torch.testing.assert_close(value, expected[name], rtol=2e-4, atol=2e-6, msg=name)
    everyone = [None, None]
    dist.all_gather_object(everyone, state)
    assert all(torch.equal(value, everyone[0][name]) for name, value in everyone[1].items())


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def wrap_averages_and_accumulates():
    plain = make()
    model = overspill.wrap(make(seed=RANK), device="cpu", tile=1 + RANK, distributed=True)
    for one, share in ((plain, slice(None)), (model, EVEN)):
        optimizer = sgd(one)
        for step in range(4):
            x, y = batch(step)
            with one.no_sync() if one is model and step % 2 == 0 else nullcontext():
                functional.cross_entropy(one(x[share]), y[share]).backward()
            if one is model and step == 0:
                everyone = [None, None]
                dist.all_gather_object(everyone, model[0].weight.grad)
                assert not torch.equal(*everyone)
            if step % 2 == 1:
                optimizer.step()
                optimizer.zero_grad()
    if RANK == 0:  # One rank may evaluate alone, also on a copy.
        x = batch(9)[0]
        torch.testing.assert_close(copy.deepcopy(model).eval()(x), plain.eval()(x))
    check(model.state_dict(), plain.state_dict())
    assert model.plan["ranks"] == 2


def dropout_follows_the_whole_batch():
    x, _ = batch(0)
    alone = overspill.wrap(make(0.5), device="cpu", seed=3)(x)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(make(0.5))
    model = overspill.wrap(synced, device="cpu", seed=3, distributed=True)
    share = (slice(0, 7), slice(7, 8))[RANK]
    output = model(x[share])
    torch.testing.assert_close(output, alone[share], rtol=1e-4, atol=1e-5)
    with model.no_sync():
        model(x[share])
    output.square().sum().backward()
    gradient = {"gradient": model.module[0].weight.grad}
    check(gradient, gradient)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.never = nn.Linear(3, 2), nn.Linear(3, 2), nn.Linear(3, 2)
        self.register_buffer("seen", torch.zeros(3))

    def forward(self, x, *, second):
        self.seen += x.mean(0)
        return (self.second if second else self.first)(x)


def wrap_copes_with_other_branches_and_overflows():
    model = overspill.wrap(Branches(), device="cpu", distributed=True)
    model(torch.full((2, 3), RANK + 1.0), second=RANK == 1).sum().backward()
    assert model.first.bias.grad.tolist() == model.second.bias.grad.tolist() == [1, 1]
    assert model.never.bias.grad is None
    assert model.seen.tolist() == [1, 1, 1]
    scaler, before = torch.amp.GradScaler("cpu"), model.first.bias.detach().clone()
    loss = model(torch.ones(2, 3), second=False).sum() * (1e38 if RANK else 1)
    scaler.scale(loss).backward()
    scaler.step(sgd(model))
    assert torch.equal(model.first.bias, before)


def in_pytorch(output, target):
    return functional.cross_entropy(output, target) * (1 + 0 * output.sum().item())


def trainer_weighs_uneven_shares():
    for loss in (
        nn.CrossEntropyLoss(ignore_index=1),
        nn.CrossEntropyLoss(torch.tensor([1, 2, 0.5, 3])),
        nn.CrossEntropyLoss(reduction="sum"),
        lambda output, _: output.tanh().mean(),
        in_pytorch,
        nn.MultiMarginLoss(reduction="sum"),
    ):
        plain, model = make(), make(seed=RANK)
        options = {"optimizer": sgd(model), "loss": loss, "device": "cpu", "distributed": True}
        trainer, optimizer = overspill.Trainer(model, batch(0)[0][UNEVEN], **options), sgd(plain)
        for x, y in map(batch, range(2)):
            expected = loss(plain(x), y)
            optimizer.zero_grad()
            expected.backward()
            optimizer.step()
            found = trainer.step(x[UNEVEN], y[UNEVEN])
            assert found == pytest.approx(expected.item(), rel=1e-4, abs=1e-6)
        check(trainer.state_dict(), plain.state_dict())


def mistakes_reach_every_rank():
    with pytest.raises(ValueError, match=r"disagree: weight is .*\[3, 2\] on rank 1"):
        overspill.wrap(nn.Linear(2, 2 + RANK), device="cpu", distributed=True)
    with pytest.raises(ValueError, match=r"the model.3 is Dropout\(p=0.5.* on rank 1"):
        overspill.wrap(make(RANK / 2), device="cpu", distributed=True)
    model, (x, y) = make(), batch(0)
    optimizer = sgd(model)
    trainer = overspill.Trainer(model, x, optimizer=optimizer, device="cpu", distributed=True)
    with pytest.raises((ValueError, RuntimeError), match=("rank 1 raised .*", "")[RANK] + "label"):
        trainer.step(x, y + 9 * RANK)
    trainer.step(x, y)
    if RANK == 0:
        trainer.save_checkpoint("two.safetensors")
        with pytest.warns(match="count of ranks was 2"):
            other = make()
            overspill.Trainer(other, x, optimizer=sgd(other)).load_checkpoint("two.safetensors")
    optimizer.param_groups[0]["lr"] += RANK
    with pytest.raises(ValueError, match="rank 1 has another learning rate"):
        trainer.step(x, y)


def lose_a_rank(how):
    model, (x, y) = make(), batch(0)
    trainer = overspill.Trainer(model, x, device="cpu", distributed=True)
    trainer.step(x, y)
    if RANK == 1:
        os._exit(0) if how == "ends" else time.sleep(60)
    trainer.step(x, y)


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    if sys.argv[1:]:
        dist.barrier()  # The ranks may have taken longer to start than they will now wait.
        overspill.Trainer(make(), batch(0)[0], device="cpu").step(*batch(0))
        dist.barrier()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=4))
        lose_a_rank(sys.argv[1])
    wrap_averages_and_accumulates()
    dropout_follows_the_whole_batch()
    wrap_copes_with_other_branches_and_overflows()
    trainer_weighs_uneven_shares()
    mistakes_reach_every_rank()
    dist.destroy_process_group()
