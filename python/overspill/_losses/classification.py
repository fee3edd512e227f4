import warnings
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import Output, as_tensor, check_values, first_marked
from .._lowering.graph import Json
from .._lowering.values import Value
from .._operators.norms import normalize
from .base import NewTarget, Targets, shape_error, summed


class Classification:
    """Cross-entropy and NLL. The form is the classes' axis, and whether targets are soft."""

    def __init__(self, module: nn.Module) -> None:
        self._takes_logits = isinstance(module, nn.CrossEntropyLoss)
        self._weights = None if module.weight is None else module.weight.detach().cpu().float()
        self._mean = module.reduction == "mean"
        self._ignored = module.ignore_index
        self._settled: int | None = None  # The axis of the classes, once labels have shown it.
        self.smoothing: float = getattr(module, "label_smoothing", 0.0)

    def _is_built_in(self, soft: bool) -> bool:
        return self._takes_logits and self._mean and self._weights is None and not soft

    def _axes(self, output: Output) -> list[int]:
        """PyTorch's place for the classes, and the last, where sequence models put them."""
        axes = [
            axis
            for axis in (1, len(output.shape) - 1)
            if output.axis != axis and 0 < axis < len(output.shape)
        ]
        if not axes:
            raise ValueError(
                f"the model's output at a batch of 1 is {list(output.shape)}, which has no axis "
                "of classes"
            )
        fitting = [
            axis
            for axis in axes
            if self._weights is None or len(self._weights) == output.shape[axis]
        ]
        if not fitting:
            raise ValueError(f"the loss's weights do not match the {output.shape[axes[0]]} classes")
        return sorted(fitting, key=lambda axis: (axis != self._settled, axis in output.varying))

    def usual_form(self, output: Output) -> tuple[int, bool]:
        return self._axes(output)[0], False

    def read(self, given: Any, output: Output, samples: int) -> Targets:
        target, whole, axes = (
            as_tensor(given, "the target"),
            output.shape_for(samples),
            self._axes(output),
        )
        shapes = [whole[:axis] + whole[axis + 1 :] for axis in axes]
        if target.is_floating_point() and self._takes_logits and list(target.shape) == whole:
            check_values(output.split(target), "the target")
            scale = whole[axes[0]] / target.numel() if self._mean else 1.0
            inputs = [output.split(target).float(), torch.full((samples, 1), scale)]
            return Targets((axes[0], True), inputs, mass=1 / scale if self._mean else None)
        if target.is_floating_point() or target.dtype == torch.bool:
            raise TypeError(
                f"the target must be integers of shape {shapes[0]}, but is {target.dtype} of "
                f"shape {list(target.shape)}"
            )
        if list(target.shape) not in shapes:
            raise shape_error(target, shapes, whole)
        possible = [
            axis for axis, shape in zip(axes, shapes, strict=True) if shape == list(target.shape)
        ]
        axis = possible[0]
        if self._settled is None and len(set(possible) - set(output.varying)) > 1:
            warnings.warn(
                f"in an output of {whole}, axis 1 is taken for the classes, as PyTorch takes it; "
                "if they are last, transpose the output",
                stacklevel=3,
            )
        self._settled = axis
        labels = output.split(target.long().unsqueeze(axis))
        counted = labels != self._ignored
        if bad := first_marked(counted & ((labels < 0) | (labels >= whole[axis])), labels):
            raise ValueError(
                f"sample {bad[0]} has the label {bad[1]}, outside the range 0 to {whole[axis] - 1}"
            )
        if self._is_built_in(False):
            return Targets((axis, False), labels=labels.where(counted, -1))
        mass = counted.sum() if self._weights is None else self._weights[labels[counted]].sum()
        scales = counted.float() / (mass if self._mean and mass > 0 else 1)
        return Targets((axis, False), [labels, scales], mass=float(mass) if self._mean else None)

    def lower(self, y: Value, output: Output, form: tuple[int, bool], target: NewTarget) -> Json:
        axis, soft = form
        classes = y.shape[axis]
        positions = [size for other, size in enumerate(y.shape) if other != axis]
        if self._is_built_in(soft):
            positions = [size for size in positions if size > 1]
            logits = y.move(axis, -1).dense(tiled=True)
            return {"value": logits, "classes": classes, "positions": positions}

        def by_class(values: Tensor) -> Value:
            return Value.constant(y.graph, values.view([-1] + [1] * (y.rank - 1 - axis)))

        if soft:
            shares, scales = target(y.shape), target([1])
        else:
            shape = [*positions[:axis], 1, *positions[axis:]]
            shares = target(shape, torch.int64).combine("equal", by_class(torch.arange(classes)))
            scales = target(shape)
        shares = shares.apply("affine", 1 - self.smoothing, self.smoothing / classes) * -scales
        if self._weights is not None:
            shares *= by_class(self._weights)
        logs = normalize("log_softmax", y, [axis]) if self._takes_logits else y
        return summed(logs.combine("keep", shares) * shares)  # A masked class may be -inf.
