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


class NoRuleError(Exception):
    """One operator cannot be lowered. The message, which may be empty, says in which form."""
