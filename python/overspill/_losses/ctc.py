import warnings
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import Output
from .._lowering.graph import Json
from .._lowering.values import Value
from .base import NewTarget, Targets, summed


def _integers(value: Any, name: str) -> Tensor:
    try:
        tensor = torch.as_tensor(value).cpu()
    except (TypeError, ValueError, RuntimeError) as failure:
        raise TypeError(f"CTC's {name} must be a tensor of integers: {failure}") from None
    if tensor.is_floating_point() and tensor.numel():
        raise TypeError(f"CTC's {name} must be integers, not {tensor.dtype}")
    return tensor.long()


def _lengths(value: Any, name: str, samples: int) -> list[int]:
    lengths = _integers(value, name)
    if list(lengths.shape) != [samples]:
        raise ValueError(
            f"CTC's {name} must have the shape [{samples}], but have {list(lengths.shape)}"
        )
    return [int(length) for length in lengths]


class Ctc:
    """The output holds log-probabilities, as [steps, batch, classes] or [batch, steps, classes]."""

    def __init__(self, module: nn.Module) -> None:
        self._blank = module.blank
        self._mean = module.reduction == "mean"
        self._skips_long = module.zero_infinity

    def _sizes(self, output: Output) -> tuple[int, int]:
        if len(output.shape) != 3 or output.axis == 2 or output.shape[output.axis] != 1:
            raise ValueError(
                "CTC needs an output of [steps, batch, classes], but at a batch of 1 it is "
                f"{list(output.shape)}"
            )
        steps, classes = output.shape[1 - output.axis], output.shape[2]
        if not 0 <= self._blank < classes:
            raise ValueError(f"CTC's blank is {self._blank}, but there are {classes} classes")
        return steps, classes

    @staticmethod
    def check_output(example: Tensor) -> None:
        if example.dim() == 3 and (example.logsumexp(2).abs() > 1e-2).any():
            raise ValueError(
                "CTC takes log-probabilities, which the model's output is not; end its forward "
                "with .log_softmax(2)"
            )

    def usual_form(self, output: Output) -> None:
        return None

    def _texts(self, given: Any, samples: int) -> list[list[int]]:
        """From (targets, ..., target_lengths), or from targets that are padded with blanks."""
        targets = _integers(given[0], "targets")
        padded = targets.dim() == 2 and len(targets) == samples
        if not padded and (targets.dim() != 1 or len(given) == 1):
            raise ValueError(
                f"CTC's targets must have the shape [{samples}, longest], or one axis and their "
                f"lengths beside them, but have {list(targets.shape)}"
            )
        if len(given) == 1:
            lengths = ((targets != self._blank) & (targets >= 0)).sum(1).tolist()
        else:
            lengths = _lengths(given[-1], "target lengths", samples)
        for sample, length in enumerate(lengths):
            if length < 1:
                raise ValueError(f"sample {sample} has an empty CTC target")
            if padded and length > targets.shape[1]:
                raise ValueError(
                    f"sample {sample} has a CTC target length of {length}, but its row holds "
                    f"{targets.shape[1]}"
                )
        if not padded and sum(lengths) != len(targets):
            raise ValueError(
                f"CTC's target lengths add up to {sum(lengths)}, but there are {len(targets)} "
                "labels"
            )
        return [
            row[:length].tolist()
            for row, length in zip(
                targets if padded else targets.split(lengths), lengths, strict=True
            )
        ]

    def read(self, given: Any, output: Output, samples: int) -> Targets:
        steps, classes = self._sizes(output)
        given = given if isinstance(given, tuple | list) else [given]
        if not 1 <= len(given) <= 3:
            raise ValueError(
                "CTC takes (targets, target_lengths) or (targets, input_lengths, target_lengths)"
            )
        texts = self._texts(given, samples)
        counted = (
            _lengths(given[1], "input lengths", samples) if len(given) == 3 else [steps] * samples
        )
        rows, scales = [], []
        for sample, (text, used) in enumerate(zip(texts, counted, strict=True)):
            if not 1 <= used <= steps:
                raise ValueError(
                    f"sample {sample} has an input length of {used}, but the output has {steps} "
                    "steps"
                )
            for label in text:
                if label == self._blank or not 0 <= label < classes:
                    raise ValueError(
                        f"sample {sample} has the CTC label {label}; labels are 0 to "
                        f"{classes - 1}, without the blank, {self._blank}"
                    )
            needed = len(text) + sum(a == b for a, b in pairwise(text))
            kept = text if needed <= used else []
            if not kept:
                problem = (
                    f"sample {sample} has a CTC target that is too long: its {len(text)} labels "
                    f"need {needed} steps, with a blank between repeats, but there are {used}"
                )
                if not self._skips_long:
                    raise ValueError(problem)
                warnings.warn(f"{problem}; it counts as zero", stacklevel=3)
            rows.append([used, len(kept), *kept] + [0] * (steps - len(kept)))
            scales.append([bool(kept) / (samples * len(text) if self._mean else 1)])
        inputs = [torch.tensor(rows, dtype=torch.float32), torch.tensor(scales)]
        return Targets(inputs=inputs, mass=samples if self._mean else None)

    def lower(self, y: Value, output: Output, form: None, target: NewTarget) -> Json:
        steps, classes = self._sizes(output)
        operands = [y.dense(tiled=True), target([2 + steps]).tensor]
        return summed(
            y.make("ctc", operands, [1], steps=steps, classes=classes, blank=self._blank)
            * target([1])
        )
