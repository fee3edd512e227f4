import json
import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import _core
from ._batches import Inputs, as_array
from ._errors import BudgetError, explaining_refusal, noting_refusal, raise_together
from ._frames import warn
from ._importer import Importer, modes_of, takes_sequences, warn_of_evaluation_mode
from ._losses import Classification, Ctc, adopt_loss
from ._losses.base import Loss, Lowerable, Targets
from ._losses.on_host import HostLoss, OtherOutputsError, is_sum, refuse_stored_tensors
from ._losses.traced import Tracer
from ._lowering.lowered import Lowered
from ._options import Precision, Resources, Strategy, count
from ._progress import showing
from ._ranks.team import team_for
from ._syncing.handover import Handover
from ._syncing.hyperparameters import Hyperparameters, trained_by
from ._wrapping.wrapper import unwrapped

_LOG = logging.getLogger("overspill")


class Trainer:
    """Trains a PyTorch model within a budget of device memory, at its full batch size.

    The trainer takes a copy of the weights and of the optimiser's state; `sync` writes them back.
    It follows the model's `train()` and `eval()`, its plain attributes and the optimiser's
    hyperparameters at every step. docs/python.md has the details and the limits.

    Args:
        example_inputs: A tensor, a tuple of them or a dict of keywords, each with the batch first.
        batch_size: The most samples of a step. By default, those of the example.
        optimizer: SGD, Adam or AdamW, new or with state. By default SGD at a rate of 0.01.
        loss: Any function of the model's outputs and the target. By default CrossEntropyLoss.
        device: "auto", "cpu", "cuda" or "cuda:N".
        device_memory: Bytes, or a size such as "3GiB". By default what is free, less a reserve.
        tile: Samples a tile. It changes rounding only, and by default is chosen.
        slabs: Cuts each sample into so many. By default, only if one does not fit.
        precision: "fp32", "tf32", "fp16" or "bf16". With "fp16" it scales the loss itself.
        seed: For dropout.
        dynamic_shapes: Whether inputs may differ from the example in more than the batch. By
            default they may if the model has an embedding, attention or a recurrent layer.
        deterministic: If False, a card may convolve with faster kernels, whose bits vary.
        fallback: If False, an operator that has no kernel is refused, and not run in PyTorch.
        measure: Whether a model that does not fit has its kernels timed before it is scheduled.
        keep_outputs: Whether each step keeps what the model returns, as `outputs`.
        distributed: Trains with the other ranks of torch.distributed, as docs/ranks.md describes.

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
        loss: Callable[..., Tensor] | None = None,
        device: str | torch.device = "auto",
        device_memory: int | str | None = None,
        host_memory: int | str | None = None,
        tile: int | None = None,
        slabs: int | None = None,
        strategy: Strategy = "auto",
        precision: Precision = "fp32",
        deterministic: bool = True,
        fallback: bool = True,
        clip_grad_norm: float | None = None,
        seed: int = 0,
        dynamic_shapes: bool | None = None,
        measure: bool = True,
        keep_outputs: bool = False,
        distributed: bool = False,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self._model = model = unwrapped(model)
        self._lock = threading.Lock()
        resources = Resources(
            device,
            device_memory,
            host_memory,
            tile,
            strategy,
            precision,
            measure,
            deterministic,
            fallback,
            slabs,
            distributed,
        )
        self._team = team_for(distributed=distributed)
        options = self._options = resources.options(self._team.core)
        options.clip_gradient_norm = None if clip_grad_norm is None else float(clip_grad_norm)
        options.seed = count("seed", seed, 0)
        options.ignored_label = -1
        self._keeps_outputs = keep_outputs
        self._outputs: Any = None
        if dynamic_shapes is None:
            dynamic_shapes = takes_sequences(model) or isinstance(loss, nn.CTCLoss)

        if optimizer is None:
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
        trained = trained_by(optimizer, model)
        settings = {
            "precision": precision,
            "seed": seed,
            "clip_grad_norm": clip_grad_norm,
            "the optimizer": type(optimizer).__name__,
            "the loss": type(loss).__name__,
            "label smoothing": getattr(loss, "label_smoothing", None),
        }
        self._team.start_from_first_rank(model, settings)
        size = None if batch_size is None else count("batch_size", batch_size)
        self._modes = modes_of(model)  # The last step used these, and `_form`.

        refusals: list[Exception] = []
        self._loss: Loss | None = None
        with noting_refusal(refusals):
            self._loss = adopt_loss(loss)
        with noting_refusal(refusals):
            self._hyperparameters = Hyperparameters(optimizer, model)
        if any(id(parameter) in trained for parameter in model.parameters()):
            # Each parameter has its own count of steps, so it has its own group in the runtime.
            groups = {parameter: number for number, parameter in enumerate(trained)}
            with noting_refusal(refusals), explaining_refusal(resources.fallback_remark):
                self._importer = Importer(
                    model,
                    example_inputs,
                    groups,
                    self._modes,
                    any_length=dynamic_shapes,
                    may_be_narrow=resources.is_narrow,
                    batch_size=size,
                    every_output=keep_outputs or self._loss is None,
                    cache=resources.cache,
                    fallback=fallback,
                )
        raise_together(refusals)

        if isinstance(self._loss, Ctc):
            self._loss.check_output(self._importer.example_output(self._modes))
        if isinstance(self._loss, Classification):
            options.label_smoothing = self._loss.smoothing
        options.optimizer = self._hyperparameters.kind
        options.batch_size = self._importer.batch_size
        first = self._importer.first
        if self._loss:
            self._importer.warn_of_other_outputs(first)
            self._form = self._loss.usual_form(first.output)
        else:
            assert loss is not None
            refuse_stored_tensors(loss, model, first)
            self._function, self._weights = loss, self._importer.state.changing_names()
            self._tracer = Tracer(loss, self._weights, is_shared=self._team.size > 1)
        self._handover = Handover(model, optimizer, self._importer.state)
        self._start(None)
        if first.host_tasks and (plan := self.plan)["host_operators"]:
            warn(first.host_tasks.warning(plan))
        if note := self._core.precision_note():
            warn(note)

    def _start(self, state: Mapping[str, Any] | None) -> None:
        # Any momentum above 0 reserves its buffers. Each step passes the real value.
        self._options.momentum = 0.5 if self._hyperparameters.has_momentum() else 0
        first = self._importer.first
        model = self._model_for(first, *self._usual(first), self._options.batch_size)
        with showing(f"planning {type(self._model).__name__}"):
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

    def _usual(self, lowered: Lowered) -> tuple[Loss | None, Any]:
        """The loss and the form to plan for when there is no target."""
        return self._loss, self._form if self._loss else lowered.differentiated

    def _model_for(
        self, lowered: Lowered, loss: Lowerable | None, form: Any, samples: int
    ) -> _core.Model:
        return lowered.model(loss, form, samples, outputs=self._keeps_outputs)

    def _switch(
        self,
        lowered: Lowered,
        loss: Lowerable | None,
        form: Any,
        inputs: list[Tensor],
        samples: int,
    ) -> None:
        try:
            self._core.switch_model(self._model_for(lowered, loss, form, samples), samples)
        except BudgetError as error:
            message = f"for {self._importer.describe(inputs)}, {error}"
            raise BudgetError(message, error.memory, error.least_bytes) from None

    @property
    def plan(self) -> dict[str, Any]:
        """The keys of `overspill plan --json`, for a full batch of the example's shape.

        `device_bytes` and `host_bytes` are what is allocated now, for all shapes so far. A loss
        of your own counts from its first step on.
        """
        with self._lock:
            return dict(json.loads(self._core.plan()))

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._core.device()

    @property
    def loss_scale(self) -> float:
        """What the next step multiplies the loss by. It is 1 unless the precision is fp16."""
        return self._core.loss_scale() if self._options.precision == _core.Precision.fp16 else 1.0

    @property
    def outputs(self) -> Any:
        """What the model returned in the last step, on the CPU. None before the first."""
        if not self._keeps_outputs:
            raise ValueError("this trainer keeps no outputs; make it with keep_outputs=True")
        return self._outputs

    def step(self, inputs: Inputs, target: Any, *lengths: Any) -> float:
        """Makes one update, and returns the loss from before it.

        `lengths` are CTC's: the target lengths, or the input lengths and then those. A function of
        your own gets them after the target. A batch that is refused changes nothing. Ctrl-C takes
        effect when the update is whole.

        Raises:
            FloatingPointError: The loss is not finite. The step has changed nothing.
        """
        if lengths and self._loss and not isinstance(self._loss, Ctc):
            raise TypeError("step takes the inputs and a target; put several inputs in a tuple")
        with self._lock:
            modes = modes_of(self._model)
            with self._team.together():
                tensors = self._read_batch(inputs)
                samples = len(tensors[0])
                if modes != self._modes or not self._handover.has_trained:
                    warn_of_evaluation_mode(self._model)
                lowered = self._importer.lowered(tensors, modes)
                lowered.check_tokens(tensors, training=True)
                scale, updates = self.loss_scale, self._core.updates_done()
                run = self._prepare(lowered, tensors, (target, *lengths))
            loss = run()
            self._modes = modes
            if self._keeps_outputs:
                slots = enumerate(lowered.ports(samples))
                outputs = [port.read(self._core.output(place)) for place, port in slots]
                self._outputs = lowered.tracings[0].rebuild(outputs)
            if not math.isfinite(loss):
                is_fp16 = self._options.precision == _core.Precision.fp16
                raise FloatingPointError(
                    f"the loss of step {self._core.steps_done() + 1} is {loss}, so the weights are "
                    "as before it; look for too high a rate or a 0 / 0"
                    + is_fp16
                    * ", or use bf16, since fp16 ends at 65504"
                )
            if self._core.updates_done() == updates:
                _LOG.warning(
                    "step %d overflowed at a loss scale of %g, so it makes no update",
                    self._core.steps_done(),
                    scale,
                )
            return loss

    def _read_batch(self, inputs: Inputs) -> list[Tensor]:
        self._importer.follow_settings()
        self._handover.follow(self._core)
        self._handover.report_other_weights(self._core)
        self._handover.refuse_other_moments()
        tensors = self._importer.read(inputs)
        if len(tensors[0]) > self._importer.batch_size:
            shape = list(tensors[0].shape)
            raise ValueError(
                f"the input '{self._importer.names[0]}' can have at most the shape "
                f"{[self._importer.batch_size, *shape[1:]]}, by batch_size, but has {shape}"
            )
        self._hyperparameters.check()
        return tensors

    def _prepare(
        self, lowered: Lowered, inputs: list[Tensor], given: Sequence[Any]
    ) -> Callable[[], float]:
        """Plans a step, waits until all ranks have, and returns what runs it."""
        samples = len(inputs[0])
        if self._loss:
            self._importer.warn_of_other_outputs(lowered)
            targets = self._loss.read(given if given[1:] else given[0], lowered.output, samples)
            run = self._prepare_in_plan(lowered, inputs, self._loss, targets, [0])
            self._form = targets.form
            return run
        found = self._tracer.trace(lowered, given, samples)
        if all(self._team.gather(found is not None)) and found:
            traced, tensors = found
            targets = Targets(traced, tensors, mass=None if is_sum(self._function) else samples)
            return self._prepare_in_plan(lowered, inputs, traced, targets, traced.differentiated)
        loss = HostLoss(self._function, given, lowered, samples, self._weights, self._team)
        self._take_up_momentum()
        self._switch(lowered, None, lowered.differentiated, inputs, samples)
        self._team.gather(None)
        return partial(self._step_on_host, lowered, inputs, loss)

    def _groups(self) -> list[_core.ParameterGroup]:
        missed = self._handover.moments.missed()
        return self._hyperparameters.groups(missed, self._core.updates_done() + 1)

    def _prepare_in_plan(
        self,
        lowered: Lowered,
        inputs: list[Tensor],
        loss: Lowerable,
        targets: Targets,
        differentiated: list[int],
    ) -> Callable[[], float]:
        self._take_up_momentum()
        self._switch(lowered, loss, targets.form, inputs, len(inputs[0]))
        tensors = inputs + targets.inputs
        share = self._team.share_of(targets.mass or 0)
        if targets.mass is not None and self._team.size > 1:
            tensors[-1] = tensors[-1] * share

        def run() -> float:
            arrays, labels = list(map(as_array, tensors)), targets.labels.int().contiguous().numpy()
            with self._handover.stepping(self._core, lowered.unused(frozenset(differentiated))):
                return self._core.step(arrays, labels, self._groups())

        return run

    def _step_on_host(self, lowered: Lowered, inputs: list[Tensor], loss: HostLoss) -> float:
        def run() -> float:
            core, planned = self._core, lowered.differentiated
            with self._handover.stepping(core, lowered.unused(planned)):
                arrays = [as_array(x) for x in inputs]
                return core.step_with(arrays, self._groups(), partial(loss.run, core, planned))

        try:
            return run()
        except OtherOutputsError:
            lowered.differentiated = frozenset(loss.gradients)
            self._switch(lowered, None, lowered.differentiated, inputs, len(inputs[0]))
            return run()

    def predict(self, inputs: Inputs) -> Tensor:
        """The model's first output in evaluation mode, for any number of samples, on the CPU."""
        with self._lock:
            self._importer.follow_settings()
            self._handover.follow(self._core)
            self._handover.report_other_weights(self._core)
            tensors = self._importer.read(inputs)
            lowered = self._importer.lowered(tensors, self._modes)
            lowered.check_tokens(tensors, training=False)
            size = self._importer.batch_size
            self._switch(lowered, *self._usual(lowered), tensors, size)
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
            note, saved, ranks = self._core.load_checkpoint(path)
            self._handover.note_checkpoint(self._core, note)
            own = self._options.precision
            if saved.name != own.name.replace("tf32", "fp32"):
                warn(f"the checkpoint is of {saved.name}, and training goes on in {own.name}")
            if ranks != self._team.size:
                warn(
                    f"the count of ranks was {ranks} and is {self._team.size} now, so rounding "
                    "will differ from an unbroken run's"
                )
