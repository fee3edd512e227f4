from collections.abc import Iterator, Sequence
from contextlib import contextmanager

UNKNOWN_CAUSE = "the cause is unknown"


class BudgetError(MemoryError):
    """The budget of `memory`, "device" or "host", is too small. One of `least_bytes` would do."""

    def __init__(self, message: str, memory: str, least_bytes: int) -> None:
        super().__init__(message, memory, least_bytes)
        self.memory = memory
        self.least_bytes = least_bytes

    def __str__(self) -> str:
        return str(self.args[0])


class UnsupportedModelError(ValueError):
    """Overspill would not train this model as PyTorch does. The message lists the causes."""


class _SeveralRefusalsError(UnsupportedModelError, TypeError):
    """Several refusals at once. It derives from each type that one of them may have."""


@contextmanager
def noting_refusal(refusals: list[Exception]) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as refusal:
        refusals.append(refusal)


@contextmanager
def explaining_refusal(remark: str | None) -> Iterator[None]:
    try:
        yield
    except UnsupportedModelError as refusal:
        if remark and any(sign in str(refusal) for sign in ("not support:", "autograd.Function")):
            refusal.args = (f"{refusal}\n{remark}",)
        raise


def raise_together(refusals: Sequence[Exception]) -> None:
    if len(refusals) == 1:
        raise refusals[0]
    if refusals:
        raise _SeveralRefusalsError("\n".join(map(str, refusals))) from refusals[-1]


class NoRuleError(Exception):
    """One operator cannot be lowered. The message, which may be empty, says in which form."""
