"""Refuses a model whose backward pass would have run the user's Python code."""

from collections.abc import Container

from torch import nn

from .._capture.places import Place
from .._capture.recorder import FunctionUse, Recorder
from .._errors import UnsupportedModelError
from .._torch_internals import backward_hooks_of


def refuse_module_hooks(model: nn.Module) -> None:
    """The model's own hooks are the wrapper's, and do run."""
    for name, module in model.named_modules():
        for hook in backward_hooks_of(module) if module is not model else ():
            code = getattr(hook, "__code__", None)
            line = f"{code.co_filename}:{code.co_firstlineno}" if code else ""
            raise UnsupportedModelError(
                f"the backward hook of {Place(name, type(module).__name__, line)} would be "
                "skipped. Hook a parameter or an output instead, or wrap the layers before and "
                "after that module separately"
            )


def skipped(where: str) -> str:
    return (
        f"the gradient hook or retain_grad() {where} would be skipped. Hook a parameter or the "
        "last output instead, or wrap the layers before and after that tensor separately"
    )


def refuse_tensor_hooks(recorder: Recorder, held: Container[int]) -> None:
    for place in recorder.hooks:
        raise UnsupportedModelError(skipped(f"in {place}"))
    for place in (place for symbol, place in recorder.leaves.items() if symbol in held):
        raise UnsupportedModelError(
            f"the tensor that {place} makes require a gradient would get none; pass it to the "
            "wrapped model as an input"
        )


def refuse_other_gradients(uses: list[FunctionUse]) -> None:
    for use in uses:
        raise UnsupportedModelError(
            f"the backward of the custom autograd.Function {use.function.__name__} in "
            f"{use.place} would be skipped, and is not seen to be the gradient of its forward. "
            "Write it with detach(), as in x + (f(x) - x).detach(), or call it between two "
            "wrapped models"
        )
