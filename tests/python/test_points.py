"""Searches in point clouds, and PointNet++."""

import copy

import pointnet2_models as nets
import pytest
import torch
from agreement import Computes, check_step, trainer_for
from loops import tiled
from torch import nn

from architectures.agreement import smoothed, step, without_dropout, worst_error
from overspill import ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def clouds(points=70, count=5):
    """On a grid, where every formula gives exact distances."""
    return torch.randint(256, (count, points, 3)) / 256


def run(function, *inputs):
    model = tiled(Computes(function), fallback=False)
    return model(*inputs), model.plan


def test_the_searches_mean_what_they_say():
    xyz = torch.tensor([[0.0, 1, 2, 3, 7]])[..., None] * torch.tensor([1, 0, 0])
    centres = xyz[:, [2, 4, 4]] + torch.tensor([[0, 0, 0], [0, 0, 0], [-3, 9, 0]])

    def search(_, xyz, centres):
        balls = ops.ball_query(xyz, centres, 1, 2), ops.ball_query(xyz, centres, 1, 4)
        return ops.farthest_points(xyz, 5), *balls, ops.nearest(xyz, centres, 2)

    expected = [
        [[0, 4, 3, 1, 2]],
        [[[1, 2], [4, 4], [3, 3]]],
        [[[1, 2, 3, 1], [4] * 4, [3] * 4]],
        [[[2, 1], [4, 3], [3, 2]]],
    ]
    for found in (search(None, xyz, centres), run(search, xyz, centres)[0]):
        assert [one.tolist() for one in found] == expected
        assert {one.dtype for one in found} == {torch.int64}


def test_the_kernels_pick_what_pytorch_picks_off_the_grid_too():
    def search(_, xyz):
        centres = nets.pick(xyz, ops.farthest_points(xyz, 100))
        nearest = [ops.nearest(xyz, centres, k) for k in (5, 150)]
        return centres, ops.ball_query(xyz, centres + 0.1, 0.3, 9), *nearest

    xyz = torch.randn(7, 300, 3)
    assert all(map(torch.equal, run(search, xyz)[0], search(None, xyz)))


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda x: ops.farthest_points(x, 71), ValueError, "count is 71, .* 70 points"),
        (lambda x: ops.farthest_points(x.mT, 2), ValueError, r"xyz must be .* not \[5, 3, 70\]"),
        (lambda x: ops.nearest(x, x[:2], 2), ValueError, "queries has 2 clouds"),
        (lambda x: ops.nearest(x, x.long(), 2), TypeError, "queries must be a tensor of floats"),
        (lambda x: ops.ball_query(x, x, -1, 2), ValueError, "radius must be"),
        (lambda x: ops.ball_query(x, x, 1, 2.5), TypeError, "count must be a whole number"),
    ],
)
def test_bad_arguments_are_named(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(clouds())


def by_minimum(xyz, count):
    """In a plane, channels first, from point 0, collected in a list."""
    xyz, picks = xyz[..., :2].mT, [torch.zeros(len(xyz), dtype=torch.long)]
    nearest = torch.full_like(xyz[:, 0], torch.inf)
    for _ in range(count - 1):
        latest = xyz.gather(2, picks[-1].view(-1, 1, 1).expand(-1, 2, 1))
        nearest = torch.minimum(nearest, (xyz - latest).norm(dim=1))
        picks.append(nearest.argmax(1))
    return torch.stack(picks, 1)


def stretched(xyz, count):
    """It only looks like farthest-point sampling."""
    picks, nearest = (
        torch.zeros(len(xyz), count, dtype=torch.long),
        torch.ones_like(xyz[..., 0]) * 99,
    )
    for place in range(1, count):
        gaps = (xyz - nets.pick(xyz, picks[:, place - 1 : place])) * torch.tensor([1, 1, 4])
        nearest = torch.minimum(nearest, gaps.square().sum(2))
        picks[:, place] = nearest.argmax(1)
    return picks


@pytest.mark.parametrize("sample", [nets.sample_in_a_loop, by_minimum, stretched])
def test_a_sampling_loop_is_one_task_if_it_picks_the_farthest_points(sample):
    xyz, tasks = clouds(), []
    for count in (6, 12):
        torch.manual_seed(1)
        found, plan = run(lambda _, x, count=count: sample(x, count), xyz)
        torch.manual_seed(1)
        assert torch.equal(found, sample(xyz, count))
        tasks.append(plan["tasks"])
    assert (tasks[0] == tasks[1]) == (sample is not stretched)


def skipping_padding(xyz, count):
    picks, nearest = (
        torch.zeros(len(xyz), count, dtype=torch.long),
        torch.ones_like(xyz[..., 0]) * 1e10,
    )
    is_real = xyz.square().sum(2) > 1e-9
    for place in range(1, count):
        gaps = (xyz - nets.pick(xyz, picks[:, place - 1 : place])).square().sum(2)
        nearest = torch.minimum(nearest, gaps * is_real)
        picks[:, place] = nearest.argmax(1)
    return picks


def starting_low(xyz, count):
    picks, nearest = (
        torch.zeros(len(xyz), count, dtype=torch.long),
        torch.ones_like(xyz[..., 0]) * 100,
    )
    for place in range(1, count):
        gaps = (xyz - nets.pick(xyz, picks[:, place - 1 : place])).square().sum(2)
        nearest[gaps < nearest] = gaps[gaps < nearest].float().detach()
        picks[:, place] = nearest.argmax(1)
    return picks


def least(scores):
    return scores.sort(stable=True)[1][..., :4]


LOOKALIKES = {
    "padding": lambda x: least(nets.squared_distances(x, x) + 1e6 * (x.abs().sum(2) == 0)[:, None]),
    "a cap": lambda x: least(nets.squared_distances(x, x).clamp(max=100)),
    "one query's own order": lambda x: least(
        nets.squared_distances(x, x) * (1 - 2 * torch.eye(70)[69, :, None])
    ),
    "sampling with padding": lambda x: skipping_padding(x, 60),
    "sampling with a cap": lambda x: starting_low(x, 8),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_formula_that_is_a_plain_search_only_on_some_data_runs_as_it_is_written(name):
    xyz = clouds() * 64
    xyz[:, 50:] = 0
    assert torch.equal(run(lambda _, x: LOOKALIKES[name](x), xyz)[0], LOOKALIKES[name](xyz))


def three_nearest(distances):
    values, places = distances.sort(dim=-1)
    return values[:, :, :3], places[:, :, :3]


SEARCHES = {
    "ball": lambda x, q: nets.balls_by_sorting(x, q, 0.25, 8),
    "sort": lambda x, q: three_nearest(nets.squared_distances(q, x))[0],
    "argsort": lambda x, q: nets.pick(x, torch.cdist(q + 1e-3, x).argsort()[..., 1:4]),
    "topk": lambda x, q: (-torch.cdist(x, q)).topk(4, 1)[0],
    "differences": lambda x, q: (
        ((q[:, :, None] - x[:, None]) ** 2).sum(3).topk(4, largest=False)[0]
    ),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_between_two_clouds_stores_no_distances(name):
    xyz = clouds(400) if name == "ball" else torch.rand(5, 400, 3)
    queries = xyz[:, :300].clone() if name == "ball" else torch.rand(5, 300, 3)
    found, plan = run(lambda _, x, q: SEARCHES[name](x, q), xyz, queries)
    torch.testing.assert_close(found, SEARCHES[name](xyz, queries), atol=1e-4, rtol=1e-3)
    assert plan["in_core_bytes"] < 3 * 400 * 300 * 4


@pytest.mark.parametrize("offset", [0, 1e-3])
def test_the_nearest_distances_get_their_gradients_whatever_is_added_to_them(offset):
    def distances(model, x):
        moved = model.move(x)
        return three_nearest(nets.squared_distances(moved[:, :9] * 0.9, moved) + offset)[0]

    model = Computes(distances, move=nn.Linear(3, 3))
    check_step(model, torch.randn(3, 20, 3), torch.randn(3, 9, 3), loss=nn.MSELoss())


@pytest.mark.parametrize(
    ("kind", "several_scales", "plain"),
    [
        (nets.Classifier, False, True),
        (nets.Segmenter, True, True),
        (nets.Classifier, True, False),
        (nets.Segmenter, False, False),
    ],
)
def test_pointnet2_trains_as_in_pytorch(kind, several_scales, plain):
    model = without_dropout(kind(4, (16, 6), several_scales=several_scales, plain=plain))
    xyz, results = clouds(48, 7), []
    for one in (tiled(copy.deepcopy(model), fallback=False), model):
        torch.manual_seed(1)
        with smoothed():
            results.append(step(one, xyz))
    assert worst_error(*results) < (
        5e-2 if kind is nets.Classifier else 1e-2
    )  # Its head's norms have 7 rows.


def test_a_trainer_takes_the_loop_and_its_random_start():
    model, xyz, labels = (
        nets.Segmenter(2, (16, 6), plain=True),
        clouds(48),
        torch.zeros(5, 48).long(),
    )
    trainer = trainer_for(model, xyz, optimizer=torch.optim.Adam(model.parameters(), 0.01), tile=2)
    losses = [trainer.step(xyz, labels) for _ in range(8)]
    assert losses[-1] < losses[0] / 2
    assert trainer.plan["tasks"] < 1000
