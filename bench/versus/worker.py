"""The process that runs PyTorch. It takes one JSON request, and prints one reply."""

import contextlib
import gc
import json
import re
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from versus import models
from versus.results import Failure, Mode
from versus.workloads import Workload

# Only the caching allocator has an exception type for it; pinned memory, cuDNN and malloc have not.
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|ALLOC_FAILED|ALLOCATION_FAILED")


class Training:
    """SGD with momentum, on one random batch that stays on the device."""

    def __init__(
        self, work: Workload, mode: Mode, layout: str, device: str, precision: str
    ) -> None:
        self.mode, self.device = mode, device
        kind = torch.device(device).type
        precision = "bf16" if mode is Mode.AUTOCAST else precision
        narrow = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
        self.autocast = torch.autocast(kind, narrow, enabled=narrow is not None)
        self.scaler = torch.amp.GradScaler(kind, enabled=precision == "fp16")
        labelled = (work.batch, work.shape[0]) if work.model == "dgcnn-seg" else (work.batch,)
        self.data = torch.randn(work.batch, *work.shape, device=device)
        self.labels = torch.randint(work.classes, labelled, device=device)
        self.model = models.build(work.model, work.shape[-1], work.classes)
        self.model.to(device, memory_format=getattr(torch, layout))
        self.model.checkpointed = mode is Mode.CHECKPOINTED
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.001, momentum=0.9)
        self.loss = torch.compile(self._loss) if mode is Mode.COMPILED else self._loss

    def _loss(self) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.model(self.data), self.labels)

    def step(self) -> float:
        """Returns the seconds that it took."""
        start = time.perf_counter()
        offload = torch.autograd.graph.save_on_cpu(pin_memory=True)
        with offload if self.mode is Mode.SAVE_ON_CPU else contextlib.nullcontext(), self.autocast:
            loss = self.loss()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)
        return time.perf_counter() - start


def time_steps(training: Training, steps: int) -> dict[str, Any]:
    on_card = training.device != "cpu"
    training.step()
    if on_card:  # The warm-up's peak holds the workspaces of every algorithm that cuDNN tried.
        torch.cuda.reset_peak_memory_stats(training.device)
    seconds = statistics.median(training.step() for _ in range(steps))
    peak = torch.cuda.max_memory_allocated(training.device) if on_card else None
    return {"seconds": seconds, "bytes": peak}


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def resident_growth(work: Workload, mode: Mode, layout: str, precision: str) -> int:
    """What the weights, the batch and two steps add to peak resident memory on the CPU."""
    # A small step first loads the modules and library code, which are not training's memory.
    # Nor is the compiler's, and it compiles for one size.
    first = work if mode is Mode.COMPILED else replace(work, batch=min(work.batch, 2))
    Training(first, mode, layout, "cpu", precision).step()
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status_bytes("VmRSS")
    training = Training(work, mode, layout, "cpu", precision)
    training.step()
    training.step()  # Momentum is allocated at the end of the first.
    return status_bytes("VmHWM") - before


def answer(request: dict[str, Any]) -> dict[str, Any]:
    device = request["device"]
    if request["job"] == "describe":
        if device != "cpu" and not torch.cuda.is_available():
            sys.exit(f"PyTorch {torch.__version__} finds no CUDA device.")
        card = None if device == "cpu" else torch.cuda.get_device_name(device)
        return {"version": torch.__version__, "threads": torch.get_num_threads(), "card": card}
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    tf32 = request["precision"] == "tf32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    work, mode, layout = Workload(**request["work"]), Mode(request["mode"]), request["layout"]
    if request["job"] == "weigh":
        return {"bytes": resident_growth(work, mode, layout, request["precision"])}
    return time_steps(Training(work, mode, layout, device, request["precision"]), request["steps"])


if __name__ == "__main__":
    try:
        print(json.dumps(answer(json.loads(sys.argv[1]))))
    except RuntimeError as error:
        if OUT_OF_MEMORY.search(str(error)):
            failure = Failure.OUT_OF_MEMORY
        elif isinstance(error, torch._dynamo.exc.TorchDynamoException):
            print(error, file=sys.stderr)  # Such as that there is no compiler, or no Triton.
            failure = Failure.NOT_COMPILED
        else:
            raise
        print(json.dumps({"failure": failure.value}))
