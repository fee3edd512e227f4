"""Does a tiled, out-of-core step equal PyTorch's full-batch step in 64 bits?

Each tensor is compared, on every seed. One ReLU, maximum or neighbour that falls the other way in
32 bits moves a gradient by 1e-3 to 1e-1, in PyTorch too. So large models are made smooth, and a
tight comparison takes only seeds at which PyTorch's own run has no near tie.
"""

import contextlib
import copy
import os
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import overspill

CLOSE, TIGHT = 0.2, 1e-3
DEVICE = os.environ.get("OVERSPILL_TEST_DEVICE", "cpu")


def trainer_for(model, inputs, **options):
    """By default, a step subtracts the gradient."""
    if "optimizer" not in options:
        options["optimizer"] = torch.optim.SGD(model.parameters(), lr=1.0)
    return overspill.Trainer(model, inputs, **{"device": DEVICE, "measure": False} | options)


def doubled(tree):
    return tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, tree)


def first_output(model, inputs):
    if isinstance(inputs, dict):
        return tree_leaves(model(**inputs))[0]
    return tree_leaves(model(*inputs) if isinstance(inputs, tuple) else model(inputs))[0]


def eager_step(model, inputs, target, loss=None):
    """The loss, and the state_dict after subtracting the gradient. `model` is left as it is."""
    model, loss = (
        copy.deepcopy(model).double(),
        copy.deepcopy(loss or nn.CrossEntropyLoss()).double(),
    )
    targets = doubled(target if isinstance(target, tuple) else (target,))
    value = loss(first_output(model, doubled(inputs)), *targets)
    value.backward()
    torch.optim.SGD(model.parameters(), lr=1.0).step()
    return value.item(), model.state_dict()


def tensor_errors(start, expected, actual):
    """Each tensor's L2 error, relative to how far PyTorch moved that tensor.

    Some gradients are zero but for rounding, such as that of a bias before a BatchNorm. Their
    errors are relative to the change of the whole model.
    """
    assert {n: t.shape for n, t in actual.items()} == {n: t.shape for n, t in expected.items()}
    assert all(torch.equal(t, expected[n]) for n, t in actual.items() if not t.is_floating_point())
    changes = {
        n: (expected[n].double() - t).norm() for n, t in start.items() if t.is_floating_point()
    }
    whole = torch.stack([c for n, c in changes.items() if "running_" not in n]).norm()
    errors = {}
    for name, change in changes.items():
        wrong = (actual[name].double() - expected[name].float()).norm()
        error = wrong / (change if change > 1e-5 * whole else whole + 1e-30)
        errors[name] = float(error.nan_to_num(nan=torch.inf))
    return errors


def step_error(start, expected, actual):
    """That of the worst tensor."""
    name, error = max(tensor_errors(start, expected, actual).items(), key=lambda pair: pair[1])
    print(f"the worst tensor is {name}, off by {error:.1e}")
    return error


@contextlib.contextmanager
def smoothed():
    """While it is entered, models have smooth functions in place of ReLUs and maxima."""

    def activation(x, *_options, **_keywords):
        return F.silu(x)

    def pool(x, kernel, stride=None, padding=0, *_options, **_keywords):
        return F.avg_pool2d(x, kernel, stride, padding)

    def maximum(x, dim=None, keepdim=False):
        return x.amax() if dim is None else (x.logsumexp(dim, keepdim), None)

    with (
        patch.multiple(F, relu=activation, leaky_relu=activation, hardtanh=activation),
        patch.multiple(F, max_pool2d=pool, adaptive_max_pool1d=F.adaptive_avg_pool1d),
        patch.object(torch, "max", maximum),
        patch.object(torch.Tensor, "max", maximum),
    ):
        yield


class Ties(TorchDispatchMode):
    """Notes whether rounding to 32 bits could tip a ReLU, a maximum or a choice of neighbours."""

    found = False

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        name, gaps = op.overloadpacket.__name__.removesuffix("_"), None
        if name in ("relu", "leaky_relu", "hardtanh"):
            gaps = torch.stack([args[0] - kink for kink in (args[1:] if "tanh" in name else [0])])
        elif name == "max" and len(args) > 1:
            gaps = args[0].topk(2, args[1])[0].diff(dim=args[1])
        elif name == "topk":
            gaps = args[0].topk(args[1] + 1)[0][..., -2:].diff()
        elif name == "max_pool2d_with_indices":
            best, places = op(*args)
            others = args[0].flatten(2).scatter(2, places.flatten(2), -torch.inf)
            gaps = best - op(others.view_as(args[0]), *args[1:])[0]
        if gaps is not None:
            self.found |= bool(((gaps != 0) & (gaps.abs() < 2e-6 * args[0].std())).any())
        return op(*args, **(kwargs or {}))


def vary_norms(model):
    """Scales of both signs, since a negative one turns a maximum into a minimum.

    Residual branches start small, which keeps rounding from growing through 50 layers.
    """
    for name, layer in model.named_modules():
        if (
            isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm)
            and layer.weight is not None
        ):
            size = 0.1 if name.startswith("layer") and name.endswith(".bn3") else 1.0
            sign = torch.where(torch.rand_like(layer.weight) < 0.2, -size, size)
            layer.weight.data.uniform_(0.5, 1.5).mul_(sign)
            layer.bias.data.normal_(0, 0.2 * size)
    return model


def check_agreement(build, batch, tile, loss=None, tight=True):
    """`build()` makes a model, and `batch()` its inputs and target.

    Every seed must be close. If `tight`, seeds are tried until two have had no near tie, and those
    must be tight.
    """
    model, (inputs, _) = build(), batch()
    resident = trainer_for(model, inputs, tile=tile, loss=loss)
    in_core = resident.plan["in_core_bytes"]
    budget = max(resident.plan["minimum_device_bytes"], in_core // 4)
    assert budget < in_core
    spilled = trainer_for(model, inputs, tile=tile, loss=loss, device_memory=budget)
    assert spilled.plan["device_bytes"] <= budget
    counted = 0
    for seed in range(32):
        torch.manual_seed(seed)
        model, (inputs, target) = vary_norms(build()), batch()
        results = []
        for trainer in (resident, spilled):
            trainer.load_state_dict(model.state_dict())
            value = trainer.step(inputs, target)
            results.append(trainer.state_dict())
        assert all(torch.equal(tensor, results[0][name]) for name, tensor in results[1].items())
        with Ties() as ties:
            expected_loss, expected = eager_step(model, inputs, target, loss)
        assert abs(value - expected_loss) <= 1e-2 * abs(expected_loss)
        error = step_error(model.state_dict(), expected, results[1])
        assert error <= (TIGHT if tight and not ties.found else CLOSE), f"at seed {seed}"
        counted += not (tight and ties.found)
        if counted == 2:
            return
    raise AssertionError("too few seeds have no near tie")


def check_step(model, inputs, target, tolerance=1e-4, loss=None, **options):
    """One step and one prediction of a smooth model. Returns the trainer."""
    trainer = trainer_for(model, inputs, loss=loss, **{"tile": 2} | options)
    with torch.no_grad():
        predicted = first_output(copy.deepcopy(model).eval(), copy.deepcopy(inputs))
    torch.testing.assert_close(trainer.predict(inputs), predicted, rtol=1e-3, atol=1e-4)
    start = model.state_dict()
    expected_loss, expected = eager_step(model, inputs, target, loss)
    value = trainer.step(inputs, target)
    assert abs(value - expected_loss) <= tolerance * abs(expected_loss)
    assert step_error(start, expected, trainer.state_dict()) <= tolerance
    return trainer


class Square(torch.autograd.Function):
    """A custom function whose backward is the true derivative."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, slope):
        return 2 * context.saved_tensors[0] * slope


class Computes(nn.Module):
    """`function(self, *inputs)`, with the given layers and tensors as members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(
                self, name, nn.Parameter(member) if isinstance(member, torch.Tensor) else member
            )

    def forward(self, x, *others):
        return self.function(self, x, *others)
