"""What all models share."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

DROPOUT = 0.5


class Model(nn.Module):
    """Set `checkpointed` to recompute each block, as a PyTorch user short of memory would."""

    checkpointed = False

    def block(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if self.checkpointed:
            return checkpoint(function, *inputs, use_reentrant=False)
        return function(*inputs)
