"""The ranks of torch.distributed's default group, or one process alone."""

import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from .. import _core
from .channel import Channel

Value = TypeVar("Value")
_BUCKET_BYTES = 32 << 20
_TEAMS: list[tuple[object, "Team"]] = []  # The runtime counts on their channels staying alive.


class OtherRankError(RuntimeError):
    """Another rank has refused a step, which has changed nothing on any."""


class SyncBatchNorm(nn.SyncBatchNorm):
    """PyTorch's would exchange by itself, and only on a card. The runtime does it instead."""

    forward = nn.BatchNorm2d.forward


def buckets_of(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Runs of tensors of one type, each small enough to be copied for an exchange."""
    by_type: dict[torch.dtype, list[Tensor]] = {}
    sizes: dict[torch.dtype, int] = {}
    for tensor in tensors:
        by_type.setdefault(tensor.dtype, []).append(tensor)
        sizes[tensor.dtype] = sizes.get(tensor.dtype, 0) + tensor.numel() * tensor.element_size()
        if sizes[tensor.dtype] >= _BUCKET_BYTES:
            del sizes[tensor.dtype]
            yield by_type.pop(tensor.dtype)
    yield from by_type.values()


def lasting_buffers(model: nn.Module) -> dict[str, Tensor]:
    """The others are caches, which may differ from rank to rank."""
    saved = model.state_dict(keep_vars=True)
    return {name: one for name, one in model.named_buffers() if name in saved}


class Team:
    """Every rank calls the same methods in the same order."""

    def __init__(self, channel: Channel | None = None) -> None:
        self.channel = channel
        self.rank: int = channel.rank if channel else 0
        self.size: int = channel.size if channel else 1
        self.core = _core.Ranks(self.rank, self.size, channel) if channel else None

    def gather(self, own: Value) -> list[Value]:
        """By rank.

        Raises:
            OtherRankError: Another rank has failed inside `together`.
        """
        pairs = self._exchange((None, own))
        for rank, (problem, _) in enumerate(pairs):
            if problem:
                raise OtherRankError(f"rank {rank} raised {problem}")
        return [value for _, value in pairs]

    def _exchange(self, own: tuple[str | None, Any]) -> list[tuple[str | None, Any]]:
        if not self.channel:
            return [own]
        data = pickle.dumps(own)
        lengths = np.empty(self.size, np.int64)
        self.channel.all_gather(np.array([len(data)], np.int64), lengths)
        parts = np.empty((self.size, lengths.max()), np.uint8)
        self.channel.all_gather(np.array(bytearray(data.ljust(lengths.max()))), parts)
        return [pickle.loads(part.tobytes()) for part in parts]

    @contextmanager
    def together(self) -> Iterator[None]:
        """The block must end with a `gather`. If it fails before, the others' next one raises."""
        try:
            yield
        except OtherRankError:
            raise
        except Exception as failure:
            if self.channel and not self.channel.is_broken:
                self._exchange((f"{type(failure).__name__}: {failure}", None))
            raise

    def share_of(self, own: float) -> float:
        """This rank's part of the sum of every rank's number."""
        total = sum(self.gather(own))
        return own / total if total > 0 else 0

    def start_from_first_rank(self, model: nn.Module, settings: Mapping[str, object]) -> None:
        """Refuses ranks that differ in model or settings, and gives all the weights of rank 0."""
        if not self.channel:
            return
        tensors = dict(model.named_parameters()) | lasting_buffers(model)
        facts = dict(settings) | {
            name: f"{'trained' if one.requires_grad else 'fixed'} {one.dtype} {list(one.shape)}"
            for name, one in tensors.items()
        }
        for name, module in model.named_modules(prefix="the model"):
            facts[name] = f"{type(module).__name__}({module.extra_repr()})"
            if type(module) is nn.SyncBatchNorm:
                module.__class__ = SyncBatchNorm
        first, *others = self.gather(facts)
        for rank, other in enumerate(others, 1):
            for key in first | other:
                if first.get(key) != other.get(key):
                    raise ValueError(
                        f"the ranks disagree: {key} is {other.get(key, 'absent')} on rank {rank}, "
                        f"but {first.get(key, 'absent')} on rank 0"
                    )
        self.take_first_ranks(tensors[name] for name in first if name in tensors)

    def take_first_ranks(self, tensors: Iterable[Tensor]) -> None:
        assert self.channel
        for bucket in buckets_of(tensors):
            joined = torch.cat([one.detach().cpu().reshape(-1) for one in bucket])
            self.channel.take_first_ranks(joined.view(torch.uint8))
            parts = joined.split([one.numel() for one in bucket])
            for tensor, part in zip(bucket, parts, strict=True):
                if not torch.equal(tensor.cpu(), part.view(tensor.shape)):
                    tensor.detach().copy_(part.view(tensor.shape))


def team_for(*, distributed: bool, may_start: bool = True) -> Team:
    """Starts the default group if torchrun has started this process and nothing else has.

    Unless it `may_start`, as for a copy of a wrapper, it takes only a team that is there already.
    """
    if not distributed or not (may_start or dist.is_initialized()):
        return Team()
    if not dist.is_initialized():
        if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
            raise RuntimeError(
                "distributed=True needs ranks; start the script with torchrun, or call "
                "torch.distributed.init_process_group first"
            )
        dist.init_process_group("gloo")
    if not (_TEAMS and _TEAMS[-1][0] is dist.group.WORLD):
        if not may_start or dist.get_world_size() == 1:
            return Team()
        _TEAMS.append((dist.group.WORLD, Team(Channel())))
    return _TEAMS[-1][1]
