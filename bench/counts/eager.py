"""Counts a step of PyTorch eager at its dispatcher, on tensors that have no values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from counts.workloads import Step

aten = torch.ops.aten
PRECISIONS = {"fp32": None, "fp16": torch.float16, "bf16": torch.bfloat16}
PRODUCTS = {"linear", "matmul", "__matmul__", "bmm", "baddbmm", "scaled_dot_product_attention"}
IN_FP32 = {"cross_entropy", "layer_norm", "pow", "__pow__", "softmax", "sum"}
WITHOUT_KERNEL = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "squeeze_", "unsqueeze_"),
}
FIRST_IS_NOT_READ = {
    *("copy_", "fill_", "zero_", "full_like", "ones_like", "zeros_like", "new_ones", "new_zeros"),
}


@dataclass
class Counts:
    launches: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.launches += 1
        self.bytes += size


def size_of(*trees: Any) -> int:
    """The bytes of the distinct tensors on the device. An expanded one counts as it is stored."""
    tensors = {id(x): x for x in tree_leaves(trees) if isinstance(x, Tensor) and x.is_meta}
    return sum(
        x.element_size() * math.prod(n for n, step in zip(x.shape, x.stride(), strict=True) if step)
        for x in tensors.values()
    )


def passes(name: str, args: tuple[Any, ...], result: Any, whole: int) -> Iterator[int]:
    """The bytes of each launch, with operators split where ours are, and as CUDA runs them."""
    if name == "convolution_backward":  # cuDNN has a call for each gradient. The bias's is a sum.
        dy, x, weight = args[:3]
        for wanted, other, gradient in zip(args[-1], (weight, x, None), result, strict=True):
            if wanted:
                yield size_of(dy, other, gradient)
        return
    yield whole
    if name == "convolution" and args[2] is not None:  # The bias is added afterwards.
        yield 2 * size_of(result)
    elif name == "native_batch_norm":  # The statistics come first.
        yield size_of(args[0])
    elif name in ("native_batch_norm_backward", "native_layer_norm_backward"):  # The column sums.
        yield size_of(args[:2])


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.by_pass, self.by_operator = Counts(), Counts()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = func.overloadpacket.__name__
        if name == "_local_scalar_dense" and args[0].is_meta:
            return False  # transformers asks whether the mask keeps everything.
        result = func(*args, **(kwargs or {}))
        if func.is_view or name in WITHOUT_KERNEL:
            return result
        written = args[0] if name.endswith("_") else result
        whole = size_of(args[name in FIRST_IS_NOT_READ :], kwargs) + size_of(written)
        if whole:
            self.by_operator.add(whole)
            for size in passes(name, args, result, whole):
                self.by_pass.add(size)
        return result


def dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return torch.native_dropout(x, p, True)[0] if training and p > 0 else x


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    bias = attn_mask
    if bias is not None:
        if bias.dtype == torch.bool:
            bias = torch.where(bias, query.new_zeros(()), -math.inf)
        bias = bias.expand(*query.shape[:-1], key.shape[-2])
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, bias, True, dropout_p, is_causal, scale=scale
    )[0]


class AsOnCuda(TorchFunctionMode):
    """Takes the fused kernels that PyTorch picks on a card, and casts as autocast does there."""

    def __init__(self, narrow: torch.dtype | None) -> None:
        super().__init__()
        self._narrow = narrow

    def _cast(self, func: Callable[..., Any], args: Any) -> Any:
        """Autocast skips tensors without values, so this has its rules for the workloads."""
        name = getattr(func, "__name__", "")
        is_product = name.startswith("conv") or name in PRODUCTS
        if not self._narrow or not (is_product or name in IN_FP32):
            return args
        dtype = self._narrow if is_product else torch.float32
        return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, args)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        fused: dict[Any, Callable[..., Tensor]] = {
            torch.nn.functional.dropout: dropout,
            torch.nn.functional.scaled_dot_product_attention: attention,
        }
        args, kwargs = self._cast(func, (args, kwargs or {}))
        return fused.get(func, func)(*args, **kwargs)


def count_step(step: Step, precision: str) -> Counter:
    """It leaves the model without values. GradScaler's own work is not counted."""
    model = step.model.to("meta", memory_format=torch.channels_last)
    inputs = [torch.empty(x.shape, dtype=x.dtype, device="meta") for x in step.inputs]
    if not step.builtin and inputs[0].ndim == 4:
        inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
    labels = torch.empty(step.labels.shape, dtype=torch.int64, device="meta")
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    momentum = {"momentum": step.momentum} if step.momentum else {}
    optimizer = kind[step.optimizer](model.parameters(), 0.001, foreach=True, **momentum)
    for parameter in model.parameters():
        parameter.grad = torch.empty_like(parameter)
    optimizer.step()  # The first makes the optimiser's state.
    optimizer.zero_grad()
    with Counter() as counter:
        with AsOnCuda(PRECISIONS[precision]):
            output = model(*inputs)
            loss = torch.nn.functional.cross_entropy(getattr(output, "logits", output), labels)
        loss.backward()
        optimizer.step()
    result: Counter = counter
    return result


def count_eager(step: Step, precision: str = "fp32") -> dict[str, Counter]:
    """By the form of attention, or under "" if there is none."""
    if not step.is_compared:
        return {}
    if not hasattr(step.model, "set_attn_implementation"):
        return {"": count_step(step, precision)}
    counts = {}
    for form, name in (("written-out", "eager"), ("fused", "sdpa")):
        step.model.set_attn_implementation(name)
        counts[f"{form} attention"] = count_step(step, precision)
    return counts
