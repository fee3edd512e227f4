"""Exchanges in host memory, which name a rank that is lost."""

import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .._torch_internals import default_group_store, default_group_timeout

_ROLL_CALL_SECONDS = 3
_ALARM = "overspill/alarm"


class Channel:
    """A Gloo group of all ranks, apart from the user's, so their collectives never mix."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._timeout = default_group_timeout()
        self.is_broken = False
        self._store = default_group_store()
        self._group = dist.new_group(backend="gloo", timeout=self._timeout)

    def all_gather(self, own: np.ndarray, everyone: np.ndarray) -> None:
        parts = list(torch.from_numpy(everyone).view(self.size, -1))
        self._wait(dist.all_gather(parts, torch.from_numpy(own), self._group, async_op=True))

    def all_reduce(self, own: np.ndarray, sums: np.ndarray) -> None:
        sums[:] = own
        self.add_up(torch.from_numpy(sums))

    def add_up(self, tensor: Tensor) -> None:
        self._wait(dist.all_reduce(tensor, group=self._group, async_op=True))

    def take_first_ranks(self, tensor: Tensor) -> None:
        self._wait(dist.broadcast(tensor, 0, self._group, async_op=True))

    def check(self, waited_seconds: float) -> None:
        """Raises RuntimeError if the wait is too long, or if another rank's was."""
        is_alarmed = True
        with suppress(RuntimeError):  # The store may have gone with the rank that held it.
            is_alarmed = self._store.check([_ALARM])
        if is_alarmed or waited_seconds > self._timeout.total_seconds():
            raise self._call_the_roll()

    def _wait(self, work: Any) -> None:
        while not work.is_completed():
            with suppress(RuntimeError):
                work.wait(timedelta(seconds=1))
            if not work.is_completed():
                self.check(0)  # Gloo keeps the time itself.
        try:
            work.wait()
        except RuntimeError as failure:
            raise self._call_the_roll() from failure

    def _call_the_roll(self) -> RuntimeError:
        self.is_broken = True
        keys = [f"overspill/present/{rank}" for rank in range(self.size)]
        try:
            self._store.multi_set([_ALARM, keys[self.rank]], ["1", "1"])
            time.sleep(_ROLL_CALL_SECONDS)
            absent = [rank for rank, key in enumerate(keys) if not self._store.check([key])]
        except RuntimeError:
            absent = [0]
        who = " and ".join(f"rank {rank}" for rank in absent) or "a rank"
        return RuntimeError(
            f"{who} has ended, hangs or has skipped a call; ranks wait for each other for "
            f"{self._timeout.total_seconds():.0f} s, which is init_process_group's timeout"
        )
