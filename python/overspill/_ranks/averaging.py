"""Averages a wrapped model's gradients over the ranks, as DistributedDataParallel does."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from .._torch_internals import after_this_backward, number_of_this_backward
from .team import Team, buckets_of, lasting_buffers


class Averaging:
    """At the end of each backward pass that leaves one of the model's parameters a gradient."""

    def __init__(self, model: nn.Module, team: Team) -> None:
        self._model, self._team = model, team
        self._is_paused = False
        self._is_due = False  # The latest call was made outside `no_sync`.
        self._is_owed = False  # A training call was, since the last average.
        self._queued_for: int | None = None
        self._watched = WeakIdKeyDictionary()

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def place_call(self, samples: int, seed: int) -> tuple[int, int]:
        """The call's first sample in the batch of all ranks, and the seed that all use.

        Only a training call is known to be made on every rank. Any other counts on equal shares.
        """
        if self._team.size > 1 and torch.is_grad_enabled():
            self._watch()
            self._is_due = not self._is_paused
            if self._is_due and self._model.training:
                self._is_owed = True
                calls = self._team.gather((samples, seed))
                return sum(count for count, _ in calls[: self._team.rank]), calls[0][1]
        return self._team.rank * samples, seed

    def _watch(self) -> None:
        queue = weakref.WeakMethod(self._queue)

        def on_gradient(_parameter: Tensor) -> None:
            if alive := queue():
                alive()

        for parameter in self._model.parameters():
            if parameter.requires_grad and parameter not in self._watched:
                self._watched[parameter] = parameter.register_post_accumulate_grad_hook(on_gradient)

    def _queue(self) -> None:
        if (self._is_due or self._is_owed) and self._queued_for != number_of_this_backward():
            self._queued_for = number_of_this_backward()
            after_this_backward(torch.no_grad()(self._average))

    def _average(self) -> None:
        team, parameters = self._team, list(self._model.parameters())
        assert team.channel
        self._is_owed = False
        # Whether each gradient is sparse, or None where a rank has none.
        kinds = team.gather(
            [None if one.grad is None else one.grad.is_sparse for one in parameters]
        )
        by_parameter = zip(parameters, zip(*kinds, strict=True), strict=True)
        is_sparse = {one: False not in own for one, own in by_parameter if set(own) != {None}}
        for bucket in buckets_of(is_sparse):
            dense = [torch.zeros_like(x) if x.grad is None else x.grad.to_dense() for x in bucket]
            joined = torch.cat([one.reshape(-1) for one in dense]).div_(team.size)
            team.channel.add_up(joined)
            parts = joined.split([one.numel() for one in bucket])
            for parameter, gradient, part in zip(bucket, dense, parts, strict=True):
                gradient.copy_(part.view(parameter.shape))
                parameter.grad = gradient.to_sparse(1) if is_sparse[parameter] else gradient
        team.take_first_ranks(lasting_buffers(self._model).values())
