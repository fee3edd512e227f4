"""Public architectures beside PyTorch. `make test-models` runs all of them."""

import pytest
from agreement import DEVICE

from architectures.agreement import compare
from architectures.catalogue import ARCHITECTURES

QUICK = ("shufflenet_v2_x0_5", "nf_resnet26", "DynUNet", "SegResNet", "Llama")


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK else pytest.param(name, marks=pytest.mark.full)
        for name in ARCHITECTURES
    ],
)
def test_a_step_agrees_and_needs_no_host_task(name):
    outcome = compare(ARCHITECTURES[name], DEVICE)
    assert outcome.agrees
    assert outcome.host_operators == []


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("DynUNet", "mobilenet_v3_small")
        else pytest.param(name, marks=pytest.mark.full)
        for name in ARCHITECTURES
    ],
)
def test_a_step_in_slabs_agrees(name):
    assert compare(ARCHITECTURES[name], DEVICE, slabs=5).agrees
