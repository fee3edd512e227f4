import json
import math
import operator
import os
import threading
from collections.abc import Mapping
from enum import Enum
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from . import _core
from ._batches import Inputs, as_array
from ._checking.tokens import check_tokens
from ._errors import BudgetError, noting_refusal, raise_together
from ._importer import Importer, modes_of, takes_sequences, warn_of_evaluation_mode
from ._losses import Classification, Ctc, adopt_loss
from ._lowering.lowered import Lowered
from ._syncing.handover import Handover
from ._syncing.hyperparameters import Hyperparameters, trained_by

Choice = TypeVar("Choice", bound=Enum)


def _count(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value < 1 << 63:
        raise ValueError(f"{name} must be from {least} to 2^63, not {value}")
    return operator.index(value)


def _bytes(name: str, size: int | str | None) -> int | None:
    try:
        return None if size is None else _core.parse_bytes(str(size))
    except ValueError as problem:
        raise ValueError(f"{name}: {problem}") from None


def _choice(name: str, kind: type[Choice], value: str) -> Choice:
    if value not in kind.__members__:
        raise ValueError(f"{name} must be one of {', '.join(kind.__members__)}, not {value!r}")
    return kind[value]


class Trainer:
    """Trains a PyTorch model within a budget of device memory, at its full batch size.

    The trainer takes a copy of the weights and of the optimiser's state; `sync` writes them back.
    It follows the model's `train()` and `eval()`, its plain attributes and the optimiser's
    hyperparameters at every step. docs/python.md has the details and the limits.

    Args:
        example_inputs: A tensor, a tuple of them or a dict of keywords, each with the batch first.
        batch_size: The most samples of a step. By default, those of the example.
        optimizer: SGD, Adam or AdamW, new or with state. By default SGD at a rate of 0.01.
        loss: CrossEntropyLoss (default), NLLLoss, MSELoss, L1Loss, BCEWithLogitsLoss or CTCLoss.
        device: "auto", "cpu", "cuda" or "cuda:N".
        device_memory: Bytes, or a size such as "3GiB". By default what is free, less a reserve.
        tile: Samples a tile. It changes rounding only, and by default is chosen.
        seed: For dropout.
        dynamic_shapes: Whether inputs may differ from the example in more than the batch. By
            default they may if the model has an embedding, attention or a recurrent layer.
        measure: Whether a model that does not fit has its kernels timed before it is scheduled.

    Raises:
        UnsupportedModelError: Training would not be what PyTorch does.
        BudgetError: A budget is too small.
    """

    def __init__(
        self,
        model: nn.Module,
        example_inputs: Inputs,
        *,
        batch_size: int | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        loss: nn.Module | None = None,
        device: str | torch.device = "auto",
        device_memory: int | str | None = None,
        host_memory: int | str | None = None,
        tile: int | None = None,
        strategy: Literal["auto", "offload", "recompute"] = "auto",
        precision: Literal["fp32", "tf32"] = "fp32",
        clip_grad_norm: float | None = None,
        seed: int = 0,
        dynamic_shapes: bool | None = None,
        measure: bool = True,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self._model = model
        self._lock = threading.Lock()
        options = self._options = _core.Options()
        options.device = str(device)
        options.device_memory = _bytes("device_memory", device_memory)
        options.host_memory = _bytes("host_memory", host_memory)
        options.tile = None if tile is None else _count("tile", tile)
        options.strategy = _choice("strategy", _core.Strategy, strategy)
        options.precision = _choice("precision", _core.Precision, precision)
        options.clip_gradient_norm = None if clip_grad_norm is None else float(clip_grad_norm)
        options.seed = _count("seed", seed, 0)
        options.ignored_label = -1
        if measure:
            options.cost_cache = Path(
                os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "overspill"
            )
        if dynamic_shapes is None:
            dynamic_shapes = takes_sequences(model) or isinstance(loss, nn.CTCLoss)

        if optimizer is None:
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
        trained = trained_by(optimizer, model)
        size = None if batch_size is None else _count("batch_size", batch_size)
        self._modes = modes_of(model)  # The last step used these, and `_form`.

        refusals: list[Exception] = []
        with noting_refusal(refusals):
            self._loss = adopt_loss(loss)
        with noting_refusal(refusals):
            self._hyperparameters = Hyperparameters(optimizer, model)
        if any(id(parameter) in trained for parameter in model.parameters()):
            # Each parameter has its own count of steps, so it has its own group in the runtime.
            groups = {parameter: number for number, parameter in enumerate(trained)}
            with noting_refusal(refusals):
                self._importer = Importer(
                    model,
                    example_inputs,
                    groups,
                    self._modes,
                    any_length=dynamic_shapes,
                    batch_size=size,
                )
        raise_together(refusals)

        if isinstance(self._loss, Ctc):
            self._loss.check_output(self._importer.example_output)
        if isinstance(self._loss, Classification):
            options.label_smoothing = self._loss.smoothing
        options.optimizer = self._hyperparameters.kind
        options.batch_size = self._importer.batch_size
        self._form = self._loss.usual_form(self._importer.first.output)
        self._handover = Handover(model, optimizer, self._importer.state)
        self._start(None)

    def _start(self, state: Mapping[str, Any] | None) -> None:
        # Any momentum above 0 reserves its buffers. Each step passes the real value.
        self._options.momentum = 0.5 if self._hyperparameters.has_momentum() else 0
        model = self._importer.first.model(self._loss, self._form, self._options.batch_size)
        core = _core.Trainer(model, self._options)
        self._importer.state.upload(core, state)
        self._handover.start(core, has_moments=self._has_moments())
        self._core = core

    def _has_moments(self) -> bool:
        return self._options.optimizer != _core.Optimizer.sgd or self._options.momentum > 0

    def _take_up_momentum(self) -> None:
        """Restarts with room for momentum, which a OneCycleLR made after the trainer turns on."""
        if not self._has_moments() and self._hyperparameters.has_momentum():
            if self._core.steps_done() > 0:
                raise ValueError("SGD has taken steps without momentum, and cannot take it up now")
            state = self._importer.state.download(self._core)
            del self._core
            self._start(state)

    def _switch(self, lowered: Lowered, form: Any, inputs: list[Tensor], samples: int) -> None:
        try:
            self._core.switch_model(lowered.model(self._loss, form, samples), samples)
        except BudgetError as error:
            message = f"for {self._importer.describe(inputs)}, {error}"
            raise BudgetError(message, error.memory, error.least_bytes) from None

    @property
    def plan(self) -> dict[str, Any]:
        """The keys of `overspill plan --json`, for a full batch of the example's shape.

        `device_bytes` and `host_bytes` are what is allocated now, for all shapes so far.
        """
        with self._lock:
            return dict(json.loads(self._core.plan()))

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._core.device()

    def step(self, inputs: Inputs, target: Any, *lengths: Any) -> float:
        """Makes one update, and returns the loss from before it.

        `lengths` are CTC's: the target lengths, or the input lengths and then those. A batch that
        is refused changes nothing. Ctrl-C takes effect when the update is whole.

        Raises:
            FloatingPointError: The loss is not finite, and the update has spoilt the weights.
        """
        if lengths and not isinstance(self._loss, Ctc):
            raise TypeError("step takes the inputs and a target; put several inputs in a tuple")
        with self._lock:
            self._importer.follow_settings()
            self._handover.follow(self._core)
            self._handover.report_other_weights(self._core)
            self._handover.refuse_other_moments()
            tensors = self._importer.read(inputs)
            samples = len(tensors[0])
            if samples > self._importer.batch_size:
                shape = list(tensors[0].shape)
                raise ValueError(
                    f"the input '{self._importer.names[0]}' can have at most the shape "
                    f"{[self._importer.batch_size, *shape[1:]]}, by batch_size, but has {shape}"
                )
            self._hyperparameters.check()
            modes = modes_of(self._model)
            if modes != self._modes or not self._handover.has_trained:
                warn_of_evaluation_mode(self._model)
            lowered = self._importer.lowered(tensors, modes)
            check_tokens(lowered.traces[0], self._importer.names, tensors)
            self._importer.check_samples_apart(lowered, tensors, modes)
            targets = self._loss.read(
                (target, *lengths) if lengths else target, lowered.output, samples
            )
            self._take_up_momentum()
            self._switch(lowered, targets.form, tensors, samples)
            self._modes, self._form = modes, targets.form
            arrays = [as_array(x) for x in tensors + targets.inputs]
            groups = self._hyperparameters.groups(
                self._handover.moments.missed(), self._core.steps_done() + 1
            )
            unused = self._importer.unused(modes)
            with self._handover.stepping(self._core, unused):
                loss = self._core.step(arrays, targets.labels.int().contiguous().numpy(), groups)
            if not math.isfinite(loss):
                raise FloatingPointError(
                    f"the loss of step {self._core.steps_done()} is {loss}, and its update may "
                    "have spoilt the weights; load a checkpoint, and look for too high a rate or "
                    "a 0 / 0"
                )
            return loss

    def predict(self, inputs: Inputs) -> Tensor:
        """The model's first output in evaluation mode, for any number of samples, on the CPU."""
        with self._lock:
            self._importer.follow_settings()
            self._handover.follow(self._core)
            self._handover.report_other_weights(self._core)
            tensors = self._importer.read(inputs)
            lowered = self._importer.lowered(tensors, self._modes)
            check_tokens(lowered.traces[1], self._importer.names, tensors)
            size = self._importer.batch_size
            self._switch(lowered, self._form, tensors, size)
            batches = zip(*[x.split(size) for x in tensors], strict=True)
            parts = [self._core.predict([as_array(x) for x in batch]) for batch in batches]
            return lowered.prediction.join(np.concatenate(parts), lowered.prediction_order)

    def sync(self) -> None:
        """Writes the weights, the buffers and the optimiser's state back into the user's objects.

        What is then changed in those, until the next step, is what training goes on from.
        """
        with self._lock:
            self._importer.follow_settings()
            self._handover.follow(self._core)
            self._handover.give_back(self._core)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the weights and buffers on the CPU, as the model's `load_state_dict` takes."""
        with self._lock:
            self._handover.follow(self._core)
            if self._handover.has_trained:
                self._handover.report_other_weights(self._core)
            return self._importer.state.download(self._core)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Replaces the weights and buffers, and leaves the optimiser's state as it is."""
        with self._lock:
            self._importer.state.check(state_dict)
            self._importer.state.upload(self._core, state_dict)
            self._handover.note_new_weights(self._core)

    def save_checkpoint(self, path: str | PathLike[str]) -> None:
        """Writes the weights, the optimiser's state and the count of steps, all or nothing."""
        with self._lock:
            self._handover.follow(self._core)
            if self._core.steps_done() == 0:
                self._take_up_momentum()
            self._core.save_checkpoint(path, self._handover.moments.describe())

    def load_checkpoint(self, path: str | PathLike[str]) -> None:
        """Goes on from a checkpoint of the same model, kind of optimiser and seed."""
        with self._lock:
            self._take_up_momentum()
            note = self._core.load_checkpoint(path)
            self._handover.note_checkpoint(self._core, note)
