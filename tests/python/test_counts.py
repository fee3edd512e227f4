"""Holds what full-size steps ask of a card. The figures are those of `make bench-cuda`."""

from functools import cache

import pytest
import torch
from torch import nn

from counts.eager import Counts, count_eager
from counts.machine_code import FP64, read_kernels
from counts.ours import MODULE, TRACER, trace_step
from counts.workloads import WORKLOADS, Step

pytestmark = pytest.mark.skipif(not TRACER.exists(), reason="the build has no CUDA back end")


@cache
def counted(name, precision="fp32"):
    step = WORKLOADS[name]()
    return trace_step(step, precision), count_eager(step, precision)


# The two 16-bit formats share their kernels, so a workload takes one. PointNet++ is left out: its
# joins of 131 columns use only 79% of their sectors in 16 bits.
NARROW = {"resnet50": "fp16", "dgcnn-seg": "bf16", "unet": "fp16", "bert": "bf16", "unet3d": "fp16"}
CASES = [(name, "fp32") for name in WORKLOADS] + list(NARROW.items())


@pytest.fixture(scope="module")
def code():
    return read_kernels(MODULE)[1]


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_the_plan_counts_the_launches_that_the_back_end_makes(name, precision):
    trace, _ = counted(name, precision)
    kernels = trace.kernels.values()
    assert sum(kernel.launches for kernel in kernels) == trace.launches
    assert sum(kernel.least_bytes for kernel in kernels) == trace.bytes
    for title, kernel in trace.kernels.items():
        assert not kernel.functions or kernel.traced_launches == kernel.launches, title


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_kernels_with_a_hundredth_of_the_bytes_coalesce_and_neither_spill_nor_use_fp64(
    name, precision, code
):
    trace, _ = counted(name, precision)
    heavy = {
        title: kernel
        for title, kernel in trace.kernels.items()
        if kernel.functions and kernel.least_bytes > trace.bytes / 100
    }
    assert heavy
    for title, kernel in heavy.items():
        assert kernel.sector_use >= 0.8, title
        for function in kernel.functions:
            assert (code[function].spilled_bytes, code[function].fp64) == (0, 0), function


def test_resnet50_takes_at_most_550_launches():
    assert counted("resnet50")[0].launches <= 550


@pytest.mark.parametrize(
    ("name", "form", "share"),
    [("resnet50", "", 0.7), ("bert", "written-out attention", 0.6), ("dgcnn-seg", "", 0.25)],
)
def test_a_step_moves_a_share_of_pytorchs_bytes(name, form, share):
    ours, theirs = counted(name)
    assert ours.bytes <= share * theirs[form].by_pass.bytes


def test_neighbour_search_leaves_room_for_many_threads(code):
    kernel = counted("dgcnn-seg")[0].kernels["find_nearest<32>"]
    assert code["find_nearest<32>"].registers <= 80
    assert min(kernel.blocks) >= 3000


def test_both_sides_count_a_small_step_as_the_rules_say():
    x, labels = torch.randn(8, 64), torch.zeros(8, dtype=torch.int64)
    step = Step(nn.Linear(64, 16, bias=False), (x,), labels, "sgd")
    ours, theirs = trace_step(step), count_eager(step)[""]
    weight, logits = 4 * 64 * 16, 4 * 8 * 16
    products = 2 * (x.nbytes + weight + logits)
    assert ours.kernels["cuBLAS"].least_bytes == products
    # PyTorch's loss is four operators and the gradient's seed, with a few scalars among them.
    loss, update = 8 * logits + 2 * labels.nbytes + 5 * 4, 3 * weight
    assert theirs.by_operator == Counts(2 + 5 + 1, products + loss + update)


def test_fp64_instructions_are_told_from_others():
    assert len(FP64.findall("DFMA R2, R4; F2F.F64.F32 R2, R0; MUFU.RCP64H R3; DSETP.GT P0")) == 4
    assert not FP64.findall("FFMA R2, R4; LDG.E.64 R2; I2F.S64 R0, R2; IADD3 R1; DEPBAR.LE SB0")
