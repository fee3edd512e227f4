"""Moves an optimiser's state between PyTorch's format and the runtime's."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._batches import as_array
from .._torch_internals import version_of

_ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


def moment_name(number: int, parameter: str) -> str:
    return f"__overspill__.moment{number}.{parameter}"


class OptimizerState:
    """PyTorch counts each parameter's updates, and keeps no state for one that has had none.

    The runtime has one count, so this class keeps how many updates each parameter has missed.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, trained: Mapping[str, Tensor]) -> None:
        self._optimizer = optimizer
        self._trained = trained
        self._adam = not isinstance(optimizer, torch.optim.SGD)
        self._keys = _ADAM_MOMENTS if self._adam else ("momentum_buffer",)
        self._missed = dict.fromkeys(trained, 0)
        self._inherited: Collection[str] = ()  # Parameters that had state when it was uploaded.
        self.in_runtime = False  # Whether the runtime has room for moments.
        self.accept()

    def _entries(self) -> dict[tuple[str, str], Any]:
        return {
            (name, key): value
            for name, parameter in self._trained.items()
            for key, value in self._optimizer.state.get(parameter, {}).items()
            if value is not None
        }

    def accept(self) -> None:
        """Later changes to the optimiser are measured from what it holds now."""
        self._table = self._optimizer.state
        self._seen = {place: (one, version_of(one)) for place, one in self._entries().items()}

    def stays_empty(self) -> bool:
        return not self._seen and not self._entries()

    def was_loaded(self) -> bool:
        return self._optimizer.state is not self._table

    def has_changed(self) -> bool:
        entries = self._entries()
        return entries.keys() != self._seen.keys() or any(
            entries[place] is not one or version_of(one) != version
            for place, (one, version) in self._seen.items()
        )

    def check(self) -> None:
        """Refuses a state that is not of this optimiser and model."""
        entries = self._entries()
        for name in dict.fromkeys(name for name, _ in entries):
            for key in (*self._keys, "step") if self._adam else self._keys:
                value, shape = entries.get((name, key)), self._trained[name].shape
                if value is None:
                    problem = "is missing"
                elif key == "step":
                    problem = (
                        "" if float(value) >= 0 and float(value).is_integer() else "is no count"
                    )
                elif value.shape != shape:
                    problem = f"is {list(value.shape)}, but the parameter is {list(shape)}"
                else:
                    problem = "" if value.isfinite().all() else "is not finite"
                if problem:
                    raise ValueError(f"in the optimizer's state, the {key} of {name} {problem}")

    def upload(self, core: _core.Trainer) -> None:
        """Gives the runtime the optimiser's state. Call `check` first."""
        entries = self._entries()
        for name, parameter in self._trained.items() if self.in_runtime else ():
            for number, key in enumerate(self._keys, 1):
                moment = (
                    entries[name, key] if (name, key) in entries else torch.zeros(parameter.shape)
                )
                core.set_tensor(
                    moment_name(number, name), as_array(moment.detach().cpu().to_dense())
                )
        counts = {name: int(entries.get((name, "step"), 0)) for name in self._trained}
        if self._adam:
            core.set_steps_done(max(counts.values()))
        self._missed = {name: core.updates_done() - count for name, count in counts.items()}
        self._inherited = {name for name, _ in entries}
        self.accept()

    def download(self, core: _core.Trainer) -> None:
        groups = {one: group for group in self._optimizer.param_groups for one in group["params"]}
        for name, parameter in self._trained.items() if self.in_runtime else ():
            count, group = core.updates_done() - self._missed[name], groups[parameter]
            if count == 0 and name not in self._inherited:
                self._optimizer.state.pop(parameter, None)
            elif self._adam or group["momentum"]:
                state = self._optimizer.state[parameter]
                if self._adam:
                    beside = group.get("fused") or group.get("capturable")
                    device = parameter.device if beside else "cpu"
                    state["step"] = torch.tensor(count, dtype=torch.float32, device=device)
                for number, key in enumerate(self._keys, 1):
                    values = torch.from_numpy(core.tensor(moment_name(number, name)))
                    state[key] = torch.empty_like(parameter).copy_(values.view(parameter.shape))
        self.accept()

    def missed(self) -> dict[int, int]:
        """How many steps each parameter has missed, by its id."""
        return {id(self._trained[name]): count for name, count in self._missed.items() if count}

    def note_step(self, unused: Collection[str]) -> None:
        for name in unused:
            self._missed[name] += 1

    def describe(self) -> str:
        """The missed steps, as a checkpoint's note."""
        missed = {name: count for name, count in self._missed.items() if count}
        inherited = sorted(self._inherited)
        return json.dumps({"missed": missed, "inherited": inherited}) if missed or inherited else ""

    def restore(self, note: str) -> None:
        """Reads a checkpoint's note. One written by the command means that no step was missed."""
        saved = json.loads(note) if note.startswith('{"missed"') else {}
        self._missed = {name: saved.get("missed", {}).get(name, 0) for name in self._trained}
        self._inherited = saved.get("inherited", ())
        self.accept()
