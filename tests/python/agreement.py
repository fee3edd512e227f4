"""Does a tiled, out-of-core step equal PyTorch's full-batch step in 64 bits?

One ReLU, maximum or neighbour that falls the other way in 32 bits moves a gradient by 1e-3 to 1e-1,
in PyTorch too. So every seed must be close, and the best seed must be tight.
"""

import copy
import os

import torch
from torch import nn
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


def step_error(start, expected, actual):
    """The larger relative L2 error: of the parameters' change, or of the running statistics'."""
    assert {n: t.shape for n, t in actual.items()} == {n: t.shape for n, t in expected.items()}
    assert all(torch.equal(t, expected[n]) for n, t in actual.items() if not t.is_floating_point())
    errors = []
    for statistics in (False, True):
        names = [
            n for n, t in start.items() if t.is_floating_point() and ("running_" in n) == statistics
        ]
        wrong = sum((actual[n].double() - expected[n]).square().sum() for n in names)
        change = sum((expected[n].double() - start[n]).square().sum() for n in names)
        if names:
            errors.append((wrong / (change + 1e-30)) ** 0.5)
    return float(torch.stack(errors).max().nan_to_num(nan=torch.inf))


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


def check_agreement(build, batch, tile, loss=None):
    """`build()` makes a model, and `batch()` its inputs and target. Returns each seed's error."""
    model, (inputs, _) = build(), batch()
    resident = trainer_for(model, inputs, tile=tile, loss=loss)
    in_core = resident.plan["in_core_bytes"]
    budget = max(resident.plan["minimum_device_bytes"], in_core // 4)
    assert budget < in_core
    spilled = trainer_for(model, inputs, tile=tile, loss=loss, device_memory=budget)
    assert spilled.plan["device_bytes"] <= budget
    errors = []
    while len(errors) < 8 and (len(errors) < 2 or min(errors) > TIGHT):
        torch.manual_seed(len(errors))
        model, (inputs, target) = vary_norms(build()), batch()
        results = []
        for trainer in (resident, spilled):
            trainer.load_state_dict(model.state_dict())
            value = trainer.step(inputs, target)
            results.append(trainer.state_dict())
        assert all(torch.equal(tensor, results[0][name]) for name, tensor in results[1].items())
        expected_loss, expected = eager_step(model, inputs, target, loss)
        assert abs(value - expected_loss) <= 1e-2 * abs(expected_loss)
        errors.append(step_error(model.state_dict(), expected, results[1]))
    print("errors:", *(f"{error:.1e}" for error in errors))
    assert min(errors) <= TIGHT and max(errors) <= CLOSE, errors
    return errors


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
