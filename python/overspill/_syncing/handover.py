"""Tracks whether the user's objects or the runtime have the current weights and moments."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from .. import _core
from .._frames import warn
from .._torch_internals import mark_stepped
from .changes import running_statistics_of, versions_of
from .optimizer_state import OptimizerState
from .stale import mark_optimizer, mark_weights, stale_tensors, warn_if_optimizer_stale
from .weights import State


class Handover:
    """The user's objects are current after `give_back`, and after loading a checkpoint into both.

    Any other change to them would mix old values with new ones, and is reported.
    """

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, state: State) -> None:
        warn_if_optimizer_stale(optimizer)
        self._model, self._optimizer, self._state = model, optimizer, state
        self.moments = OptimizerState(optimizer, state.trained)
        self._versions = versions_of(model)
        self._weights_given_back = False
        self._moments_ahead = False  # The runtime's moments are newer than the optimiser's.
        self.has_trained = False  # By a step, or by loading a checkpoint of steps.

    def start(self, core: _core.Trainer, *, has_moments: bool) -> None:
        """For a new runtime, which has room for moments unless it is for plain SGD."""
        self.moments.in_runtime = has_moments
        self.moments.check()
        self._take_moments(core)

    def _take_moments(self, core: _core.Trainer) -> None:
        self.moments.upload(core)
        self._moments_ahead = False

    def follow(self, core: _core.Trainer) -> None:
        """Uploads the weights and moments that the user has loaded or edited since a step."""
        moments = self.moments
        # An empty state that replaces an empty one brings only hyperparameters, such as those that
        # a script keeps beside the trainer's own checkpoint.
        resumed = moments.was_loaded() and not (moments.stays_empty() and self.has_trained)
        takes_moments = resumed or (moments.has_changed() and not self._moments_ahead)
        if takes_moments:
            moments.check()
        if self._weights_given_back or resumed:
            stale = stale_tensors(self._model)
            self._state.take_from_model(core, stale)
            self._versions = versions_of(self._model)
            if resumed and self.has_trained and stale:
                warn(
                    "the optimizer has loaded a state, but the model has not loaded all its "
                    "weights; training goes on from that state and the trainer's weights"
                )
        if takes_moments:
            self._take_moments(core)
        elif moments.was_loaded():
            moments.accept()
            self._mark_optimizer()

    def report_other_weights(self, core: _core.Trainer) -> None:
        """Reports edits of the model's weights that `follow`, called before, has not taken."""
        versions = versions_of(self._model)
        for name in [name for name, count in versions.items() if count != self._versions[name]]:
            if not self._state.holds(core, name):
                problem = (
                    f"the model's {name} has changed, but the trainer has its own weights, and "
                    "those count; give others to trainer.load_state_dict"
                )
                if not self.has_trained:
                    raise ValueError(problem)
                warn(problem)
                break
        self._versions = versions

    def refuse_other_moments(self) -> None:
        """Refuses edits of the optimiser's state that `follow`, called before, has not taken."""
        if self.moments.has_changed():
            raise ValueError(
                "the optimizer has state of its own, which was changed while the trainer had a "
                "newer one; call trainer.sync() before changing it"
            )

    @contextmanager
    def stepping(self, core: _core.Trainer, unused: Collection[str]) -> Iterator[None]:
        """Notes a step even if Ctrl-C comes with its end. `unused` parameters get no update."""
        before, updates = core.steps_done(), core.updates_done()
        mark_stepped(self._optimizer)
        try:
            yield
        finally:
            if core.steps_done() > before:
                self.moments.note_step(unused if core.updates_done() > updates else ())
                updated = [one for name, one in self._state.trained.items() if name not in unused]
                earlier = stale_tensors(self._model)
                mark_weights(self._model, [*earlier, *updated, *running_statistics_of(self._model)])
                self._weights_given_back = False
                self._note_progress(core)

    def _note_progress(self, core: _core.Trainer) -> None:
        self.has_trained = core.steps_done() > 0
        self._moments_ahead = True
        self._mark_optimizer()

    def _mark_optimizer(self) -> None:
        mark_optimizer(self._optimizer, stale=self._moments_ahead and self.moments.in_runtime)

    def note_new_weights(self, core: _core.Trainer) -> None:
        self._versions = versions_of(self._model)
        self._weights_given_back = False
        mark_weights(self._model, self._state.outdated(core))

    def note_checkpoint(self, core: _core.Trainer, note: str) -> None:
        self.moments.restore(note)
        self.note_new_weights(core)
        self._note_progress(core)

    def give_back(self, core: _core.Trainer) -> None:
        """Writes the runtime's state into the user's objects. Call `follow` first."""
        self.report_other_weights(core)
        self._state.write_to_model(core)
        with torch.inference_mode(False), torch.no_grad():
            self.moments.download(core)
        self._versions = versions_of(self._model)
        self._weights_given_back, self._moments_ahead = True, False
        mark_weights(self._model, [])
        self._mark_optimizer()
