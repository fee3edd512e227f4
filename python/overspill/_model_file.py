from os import PathLike

from torch import Tensor, nn

from . import _core
from ._batches import Inputs, flatten
from ._errors import explaining_refusal
from ._importer import Importer, modes_of, warn_of_evaluation_mode
from ._losses import Classification
from ._lowering.values import is_integer
from ._wrapping.wrapper import unwrapped


def export(model: nn.Module, example_inputs: Inputs, path: str | PathLike[str]) -> None:
    """Writes a model and its weights to a file, for `overspill train --model FILE`.

    The model is checked as by `Trainer`, and keeps the modes and frozen parameters that it has now.
    Its output must be logits with the classes on axis 1.
    """
    model = unwrapped(model)
    if len(flatten(example_inputs)) != 1:
        raise ValueError("the command gives a model one input; train others with overspill.Trainer")
    warn_of_evaluation_mode(model)
    trained = {id(parameter): 0 for parameter in model.parameters() if parameter.requires_grad}
    if not trained:
        raise ValueError("every parameter is frozen, which leaves nothing to train")
    for name, tensor in model.state_dict().items():
        integers = isinstance(tensor, Tensor) and is_integer(tensor.dtype)
        if integers and not tensor.float().to(tensor.dtype).equal(tensor):
            raise ValueError(
                f"a model file stores {name} as floats, which would round its integers; "
                "register that buffer with persistent=False"
            )
    with explaining_refusal("A model file can leave nothing to PyTorch, which the command lacks"):
        importer = Importer(
            model,
            example_inputs,
            trained,
            modes_of(model),
            batch_size=4,
            any_length=False,
            may_be_narrow=True,
        )
    importer.warn_of_other_outputs(importer.first)
    loss, lowered = Classification(nn.CrossEntropyLoss()), importer.first
    options = _core.Options()
    options.batch_size, options.device, options.evaluation_only = 1, "cpu", True
    core = _core.Trainer(lowered.model(loss, loss.usual_form(lowered.output)), options)
    importer.state.upload(core)
    core.save_weights(path)
