"""Decides where each call of a recording runs.

The runtime gets all that depends on the inputs. PyTorch keeps what comes before, such as arithmetic
on weights, and what the runtime cannot do at the end, such as a loss that compares samples.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from .._capture.batch_axis import ACROSS, BatchAxis
from .._capture.recording import Call, Recording

_LAYERS = ("conv", "batch_norm", "gru", "lstm", "scaled_dot_product_attention")
_PRODUCTS = {"addmm", "baddbmm", "bmm", "einsum", "embedding", "linear", "matmul", "mm"}


class Stage(IntEnum):
    CONSTANT = 0  # It reads no tensor from outside, so either side can compute it.
    BEFORE = 1
    RUNTIME = 2
    AFTER = 3


@dataclass(frozen=True)
class Obstacle:
    """Why the runtime cannot run a call."""

    what: str
    place: str
    joins_samples: bool = False  # So that it could, if the whole batch were one sample.


class BlockedLayerError(Exception):
    """A layer comes after calls that only PyTorch can run, and so would not be out of core."""

    def __init__(self, layer: Call, obstacles: list[Obstacle]) -> None:
        super().__init__(layer, obstacles)
        self.layer, self.obstacles = layer, obstacles


@dataclass
class Step:
    index: int
    stage: Stage
    sources: dict[int, Stage]  # Where each symbol that it reads comes from.
    # The runtime's memories that PyTorch owns from here on, since it is to write to them.
    taken: list[int] = field(default_factory=list)


def last_layer(recording: Recording) -> int:
    """The index of the last call that may be a layer, or 0."""

    def is_layer(call: Call) -> bool:
        shared = (one for one in call.read if recording.memory(one) not in recording.varying)
        has_weights = any(len(recording.geometry(one).shape) > 1 for one in shared)
        return call.traits.name.startswith(_LAYERS) or (
            call.traits.name in _PRODUCTS and has_weights
        )

    return max((i for i, call in enumerate(recording.calls) if is_layer(call)), default=0)


class Staging:
    """`obstacles` has the calls that are known to have no rule."""

    def __init__(
        self,
        recording: Recording,
        batch: BatchAxis,
        outputs: Mapping[int, bool],
        obstacles: Mapping[int, Obstacle],
    ) -> None:
        self._recording, self._batch, self._obstacles = recording, batch, obstacles
        self._memories = dict.fromkeys(recording.given, Stage.BEFORE)
        self._memories |= dict.fromkeys(recording.inputs, Stage.RUNTIME)
        self._late_views: set[int] = set()
        self._read_later: set[int] = set()  # PyTorch's memories that a later stage has read.
        self._measured: set[int] = set()  # Running statistics that the runtime updates.
        self._causes: dict[int, list[Obstacle]] = {}  # By the memory.
        self._last_writes = {
            recording.memory(call.operands[0]): index
            for index, call in enumerate(recording.calls)
            if call.traits.writes
        }
        lasting = [
            index
            for index, call in enumerate(recording.calls)
            if any(recording.memory(one) in recording.given for one in call.written)
        ]
        live = recording.sources(outputs, range(len(recording.calls)), lasting)
        self.steps = list(map(self._step, live))
        self.changed_inputs = [one for one in recording.inputs if one in self._last_writes]

    def stage_of(self, symbol: int) -> Stage:
        """At the latest step."""
        late = symbol in self._late_views
        return Stage.AFTER if late else self._memories[self._recording.memory(symbol)]

    def _step(self, index: int) -> Step:
        recording, call = self._recording, self._recording.calls[index]
        sources = {symbol: self.stage_of(symbol) for symbol in call.read}
        step = Step(index, self._stage_for(index, call, max(sources.values(), default=0)), sources)
        for symbol, source in sources.items():
            if step.stage == Stage.AFTER or source == Stage.BEFORE < step.stage:
                self._read_later.add(recording.memory(symbol))
        if step.stage == Stage.RUNTIME:
            self._measured.update(map(recording.memory, call.statistics))
        for symbol in call.results:
            memory = recording.memory(symbol)
            is_view = memory in self._memories and not call.traits.writes
            if is_view and (step.stage != Stage.AFTER or self._last_writes.get(memory, -1) < index):
                if step.stage == Stage.AFTER:
                    self._late_views.add(symbol)
                continue
            if step.stage == Stage.AFTER and self._memories.get(memory) == Stage.RUNTIME:
                step.taken.append(memory)
            self._memories[memory] = step.stage
        return step

    def _stage_for(self, index: int, call: Call, latest: int) -> Stage:
        recording, batch = self._recording, self._batch
        read, made = (set(map(recording.memory, one)) for one in (call.read, call.results))
        is_layer = call.traits.name.startswith(_LAYERS)
        objection = batch.objections.get(index)
        causes = [one for memory in read for one in self._causes.get(memory, ())]
        obstacle = self._obstacles.get(index)
        if made & read & self._read_later and call.traits.writes and latest <= Stage.BEFORE:
            obstacle = self._changing(call)
        elif read & self._measured and call.traits.name != "batch_norm":
            obstacle = Obstacle("reading running statistics after their norm", str(call.place))
        elif latest == Stage.CONSTANT and not (objection or call.traits.random or obstacle):
            return Stage.CONSTANT
        elif latest <= Stage.BEFORE and not is_layer and self._suits_pytorch(call, made, read):
            return Stage.BEFORE
        elif call.traits.writes and self.stage_of(call.operands[0]) == Stage.BEFORE:
            obstacle = self._changing(call)
        elif (objection and index not in batch.sums) or batch.irregular.intersection(call.read):
            obstacle = Obstacle(f"{call.title} {objection or ACROSS}", str(call.place), True)
        if latest < Stage.AFTER and not obstacle:
            return Stage.RUNTIME
        causes = list(dict.fromkeys(causes + ([obstacle] if obstacle else [])))
        if is_layer or (call.traits.name in _PRODUCTS and self._reads_weights(call)):
            raise BlockedLayerError(call, causes)
        self._causes |= dict.fromkeys(made, causes)
        return Stage.AFTER

    def _suits_pytorch(self, call: Call, made: set[int], read: set[int]) -> bool:
        """For a call that does not depend on the inputs."""
        if made <= read and all(self._memories[one] == Stage.BEFORE for one in made):
            return True  # A view or a change of what PyTorch has already.
        counts = any(map(self._batch.counts_samples, call.results))
        return not counts and made.isdisjoint(self._recording.varying)

    def _reads_weights(self, call: Call) -> bool:
        return any(
            self.stage_of(symbol) == Stage.BEFORE
            and carries
            and len(self._recording.geometry(symbol).shape) > 1
            for symbol, carries in zip(call.operands, call.carrying, strict=True)
            if symbol in call.read
        )

    @staticmethod
    def _changing(call: Call) -> Obstacle:
        what = f"{call.traits.title} on a weight or a buffer that is used again in the same call"
        return Obstacle(what, str(call.place))
