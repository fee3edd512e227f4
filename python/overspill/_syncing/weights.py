"""A model's state_dict as the runtime holds it."""

from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .. import _core
from .._capture.idioms import averages_all_batches
from .._capture.subject import STATISTICS, Subject
from .._lowering.graph import Graph, Json
from .._lowering.values import Value
from .._torch_internals import Convolution


def _flat(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().float().contiguous().reshape(-1)


def _holds(core: _core.Trainer, name: str, tensor: Tensor) -> bool:
    values = torch.from_numpy(core.tensor(name)).to(tensor.dtype)
    return bool(torch.equal(values.float(), _flat(tensor)))


class State:
    """Each tensor is stored once, under its first name; any other is a tied name.

    Integer buffers are constants of the graph. They are stored only so that files are whole.
    """

    def __init__(self, original: nn.Module, subject: Subject, trained: Mapping[int, int]) -> None:
        self._original = original
        own = subject.model.state_dict(keep_vars=True)
        first: dict[int, str] = {}
        self._stored_as = {
            name: first.setdefault(id(tensor), name)
            for name, tensor in own.items()
            if isinstance(tensor, Tensor) and tensor.numel()
        }
        self._tensors = {name: own[name] for name in first.values()}
        self._counters = {
            name.removesuffix("running_mean") + "num_batches_tracked"
            for name in self._tensors
            if name.endswith(".running_mean")
        }
        # A norm whose momentum is None reads its count, so the graph holds that as a buffer.
        self._read_counts = {
            id(module.num_batches_tracked)
            for module in subject.modules()
            if averages_all_batches(module)
        }
        self._counters -= {
            name for name, one in self._tensors.items() if id(one) in self._read_counts
        }
        filters = {
            id(dict(module.named_parameters(recurse=False)).get("weight"))
            for module in subject.modules()
            if isinstance(module, Convolution)
        }
        theirs = original.state_dict(keep_vars=True)
        # The user's own objects.
        self.trained = {name: theirs[name] for name in self._tensors if id(theirs[name]) in trained}
        self._parameters: list[Json] = []
        for name, tensor in self._tensors.items():
            if name in self._counters:
                continue
            entry: Json = {"name": name, "shape": list(tensor.shape)}
            if name in self.trained:
                entry["group"] = trained[id(theirs[name])]
            if id(tensor) in filters:
                entry["channels_last"] = True
            if not isinstance(tensor, nn.Parameter) and not name.endswith(STATISTICS):
                entry["buffer"] = True
            self._parameters.append(entry)
        self._numbers = {
            id(self._tensors[entry["name"]]): number
            for number, entry in enumerate(self._parameters)
        }

    def describe(self) -> Json:
        tied_names = {tied: name for tied, name in self._stored_as.items() if tied != name}
        norms = sorted(name.rpartition(".")[0] for name in self._counters if name in self._tensors)
        return {"parameters": self._parameters, "tied_names": tied_names, "norms": norms}

    def first_name_of_norm(self, name: str) -> str:
        return self._stored_as.get(f"{name}.running_mean", f"{name}.").rpartition(".")[0]

    def trainable(self) -> dict[str, Tensor]:
        """The trained parameters of the model's copy."""
        return {name: tensor for name, tensor in self._tensors.items() if tensor.requires_grad}

    def stores(self, tensor: Tensor) -> bool:
        """Whether a tensor of the model's copy is a parameter of the graph, and not a constant."""
        is_real = tensor.is_floating_point() or id(tensor) in self._read_counts
        return is_real and id(tensor) in self._numbers

    def value(self, graph: Graph, tensor: Tensor) -> Value | None:
        """A tensor of the model's copy, if it is one of the floats that the runtime holds."""
        if not self.stores(tensor):
            return None
        number = self._numbers[id(tensor)]
        entry = self._parameters[number]
        graph.layer = entry["name"].rpartition(".")[0] or entry["name"]
        made = graph.add("parameter", [], tensor.shape, number=number)
        order = [0, *range(2, tensor.dim()), 1] if "channels_last" in entry else None
        return Value.of(graph, made, tensor.shape, order).to(tensor.dtype)

    def _changes(self, name: str) -> bool:
        return name in self._counters or self.stores(self._tensors[name])

    def upload(self, core: _core.Trainer, tensors: Mapping[str, Any] | None = None) -> None:
        """Gives the runtime a state_dict's tensors, or by default those of the model's copy."""
        for name, own in self._tensors.items():
            core.set_tensor(name, _flat(own if tensors is None else tensors[name]).numpy())

    def _theirs(self) -> dict[str, Tensor]:
        """The user's tensors that training can change, as they are now."""
        theirs = self._original.state_dict(keep_vars=True)
        return {name: theirs[name] for name in self._tensors if self._changes(name)}

    def changing_names(self) -> dict[int, str]:
        """Of the user's tensors that a step changes, by their ids."""
        buffers = {name: one for name, one in self._theirs().items() if name.endswith(STATISTICS)}
        return {id(one): name for name, one in (self.trained | buffers).items()}

    def holds(self, core: _core.Trainer, name: str) -> bool:
        """Whether the runtime's values of a parameter are those that the user's model has now."""
        return name not in self._tensors or _holds(core, name, self._original.get_parameter(name))

    def outdated(self, core: _core.Trainer) -> list[Tensor]:
        """The user's tensors whose values are not the runtime's."""
        return [one for name, one in self._theirs().items() if not _holds(core, name, one)]

    def take_from_model(self, core: _core.Trainer, except_for: Collection[Tensor]) -> None:
        """Uploads only the tensors that changed, so a 16-bit model does not round the others."""
        self.check(self._original.state_dict())
        for name, tensor in self._theirs().items():
            if tensor not in except_for and not _holds(core, name, tensor):
                core.set_tensor(name, _flat(tensor).numpy())

    def write_to_model(self, core: _core.Trainer) -> None:
        """Writes only the tensors that changed, so a 64-bit model keeps the others' digits."""
        for name, tensor in self._theirs().items():
            values = torch.from_numpy(core.tensor(name))
            if not torch.equal(values, _flat(tensor)):
                with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                    tensor.copy_(values.view(tensor.shape))

    def check(self, tensors: Mapping[str, Any]) -> None:
        """Refuses a state_dict that is not this model's."""
        expected = self._original.state_dict()
        for problem, names in (
            ("lacks", expected.keys() - tensors.keys()),
            ("has the unknown", tensors.keys() - expected.keys()),
        ):
            if names:
                raise ValueError(f"the state_dict {problem} {', '.join(sorted(names))}")
        for name, own in self._tensors.items():
            if tensors[name].shape != own.shape:
                raise ValueError(
                    f"{name} is {list(tensors[name].shape)} in the state_dict, but "
                    f"{list(own.shape)} in the model"
                )
            if (
                not self._changes(name)
                and "num_batches_tracked" not in name
                and not torch.equal(tensors[name].cpu(), own)
            ):
                raise ValueError(f"{name} holds integers, which are fixed when a trainer is made")

    def download(self, core: _core.Trainer) -> dict[str, Any]:
        result: OrderedDict[str, Any] = self._original.state_dict()
        read = {}
        for name, tensor in self._tensors.items():
            values = torch.from_numpy(core.tensor(name)) if self._changes(name) else tensor.clone()
            read[name] = values.reshape(tensor.shape).to(result[name].dtype)
        # Tied names get copies, since safetensors refuses tensors that share memory.
        for tied, name in self._stored_as.items():
            result[tied] = read[name] if tied == name else read[name].clone()
        return result
