"""A BatchNorm that does not feed the first output updates its statistics, as in PyTorch."""

import copy

import pytest
import torch
from agreement import Computes, first_output, trainer_for
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:the model returns several")


def detector(m, x):
    m.shared(x.sin())
    features = m.shared(m.body(x)).tanh()
    second = m.second(features)
    output = m.head(features.mean(2))
    m.shared(features)
    with torch.no_grad():
        m.teacher(features[:, :, 0])
    return output, second


def follow_pytorch(model, trainer, batches):
    """Returns both state_dicts, after SGD at a rate of 0.1."""
    eager = copy.deepcopy(model)
    optimizer = torch.optim.SGD(eager.parameters(), 0.1)
    for x, y in batches:
        trainer.step(x, y)
        optimizer.zero_grad()
        nn.functional.cross_entropy(first_output(eager, x), y).backward()
        optimizer.step()
    return trainer.state_dict(), eager.state_dict()


def make(model, x, **options):
    return trainer_for(model, x, optimizer=torch.optim.SGD(model.parameters(), 0.1), **options)


def batch(samples=5):
    return torch.randn(samples, 4, 200) + 1, torch.randint(3, (samples,))


@pytest.mark.filterwarnings("error:the running statistics")
def test_second_heads_dropped_results_and_shared_norms_tiled_and_out_of_core():
    second = [
        nn.Conv1d(4, 6, 1),
        nn.BatchNorm1d(6),
        nn.ReLU(),
        nn.Conv1d(6, 2, 1),
        nn.BatchNorm1d(2),
    ]
    model = Computes(
        detector,
        body=nn.Conv1d(4, 4, 3, bias=False),
        shared=nn.BatchNorm1d(4, momentum=0.4),
        second=nn.Sequential(*second),
        teacher=nn.BatchNorm1d(4),
        head=nn.Linear(4, 3),
    )
    other, batches = copy.deepcopy(model), [batch(), batch(), batch(3)]
    resident = make(model, batches[0][0], tile=2)
    budget = resident.plan["minimum_device_bytes"]
    assert budget < resident.plan["in_core_bytes"]
    spilled = make(other, batches[0][0], tile=2, device_memory=budget)
    ours, theirs = follow_pytorch(model, resident, batches)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(follow_pytorch(other, spilled, batches)[0], ours, rtol=0, atol=0)


def with_side(side, norm=None):
    def forward(m, x):
        if m.training:
            m.side(side(x))
        m.sound(x)
        return m.head(x.mean(2))

    return Computes(
        forward, side=norm or nn.BatchNorm1d(4), sound=nn.BatchNorm1d(4), head=nn.Linear(4, 3)
    )


def test_an_auxiliary_head_that_the_example_did_not_run(tmp_path):
    model = with_side(torch.tanh).eval()
    model.side.num_batches_tracked += 7
    trainer = make(model, batch()[0])
    ours, theirs = follow_pytorch(model.train(), trainer, [batch()])
    torch.testing.assert_close(ours, theirs)
    trainer.save_checkpoint(tmp_path / "saved")
    trainer.load_checkpoint(tmp_path / "saved")
    assert trainer.state_dict()["side.num_batches_tracked"] == 8


FAULTS = {
    "aten.cumprod": lambda: with_side(lambda x: x.tanh().cumprod(1)),
    "aten.instance_norm": lambda: with_side(
        torch.tanh, nn.InstanceNorm1d(4, track_running_stats=True)
    ),
    "place in the batch": lambda: with_side(lambda x: x + torch.arange(x.shape[0])[:, None, None]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_side_branch_that_cannot_run_is_named_and_the_rest_trains(cause):
    model = FAULTS[cause]()
    with pytest.warns(UserWarning, match=f"statistics of side, .*{cause}"):
        trainer = make(model, batch()[0], fallback=False)
    start = copy.deepcopy(model.side.state_dict(prefix="side."))
    ours, theirs = follow_pytorch(model, trainer, [batch()])
    torch.testing.assert_close(ours, theirs | start)


def test_a_side_norm_does_not_refuse_a_batch_of_one():
    trainer = make(with_side(lambda x: x.mean(2)), batch()[0])
    with pytest.warns(UserWarning, match="statistics of side, .*a batch of 1"):
        trainer.step(*batch(1))
    trainer.step(*batch())
    state = trainer.state_dict()
    assert (state["side.num_batches_tracked"], state["sound.num_batches_tracked"]) == (1, 2)
