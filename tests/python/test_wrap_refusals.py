"""What a wrapped model cannot do is refused, with its place and a remedy."""

import copy
import inspect
import re

import pytest
import torch
from agreement import Computes
from loops import assert_same, encoder, images, tiled
from test_refusals import Blocking, Reverse, around, hooked, masked, place_in
from torch import nn

import overspill


def deriving(_, x):
    return torch.autograd.grad(x.square().sum(), x, create_graph=True)[0]  # Here.


def swapping(_, x):
    x = x.detach().clone()
    earlier = x.data
    x.data = earlier.sign()  # Here.
    return x + earlier


def with_leaf(m, x):
    m.leaf = x.detach().requires_grad_()  # Here.
    return m.leaf


class Clipping(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, slope):
        return slope.clamp(-10, 10)


CAUSES = {
    "assigns the `data`": swapping,
    "would get none": with_leaf,
    "autograd.Function Clipping": lambda _, x: Clipping.apply(x),
    "a branch on the data": lambda _, x: x if x.sum() > 0 else -x,
    "item()": lambda _, x: x * x.max().item(),
    "tolist()": lambda _, x: x * x.tolist()[0][0],
    "by a mask": masked,
    "second derivative": deriving,
    "gradient hook": hooked,
    "autograd.Function Reverse": lambda _, x: Reverse.apply(x),
    "autograd.Function Blocking": lambda _, x: Blocking.apply(x, 0.5),
    "aten.cumprod": lambda _, x: x.cumprod(1),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_trap_is_named_with_its_place_and_changes_nothing(cause):
    model = around(CAUSES[cause]).insert(0, nn.BatchNorm1d(4))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(overspill.UnsupportedModelError) as caught:
        tiled(model, fallback=False)(torch.randn(6, 4))
    message = str(caught.value)
    assert cause in message and "2" + place_in(CAUSES[cause])[1:] in message
    assert re.search("wrap|detach", message.lower().replace("test_wrap", ""))
    assert_same(model.state_dict(), before, 0)


def test_a_second_derivative_names_the_call():
    model, x = tiled(encoder()), images().requires_grad_()
    y, line = model(x), inspect.currentframe().f_lineno
    with pytest.raises(overspill.UnsupportedModelError, match=f"second derivative.*py:{line}"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_a_backward_hook_that_is_added_later_is_refused():
    model = tiled(encoder())
    model(images())
    model[1].register_full_backward_hook(lambda *_: None)
    with pytest.raises(overspill.UnsupportedModelError, match=r"hook of 1 \(Sequential\) at"):
        model(images())


def test_a_hook_on_a_stored_tensor_is_refused_if_gradients_pass_it_inside():
    model, kept = tiled(encoder()), []
    model[0].register_forward_hook(lambda _, __, y: kept.append(y))
    for use in (torch.Tensor.retain_grad, lambda x: x.register_hook(print)):
        y = model(images())
        use(kept.pop() if use is not torch.Tensor.retain_grad else kept[-1])
        with pytest.raises(overspill.UnsupportedModelError, match=r"result of 0\.2 .* be skipped"):
            y.sum().backward()


def test_the_gradient_by_an_inner_tensor_is_refused():
    model = tiled(Computes(lambda m, x: (y := m.a(x), m.b(y)), a=encoder(), b=nn.Linear(4, 2)))
    inner, last = model(images())
    assert torch.autograd.grad(inner.sum(), inner)[0].eq(1).all()
    with pytest.raises(overspill.UnsupportedModelError, match=r"result of a\.4 .* stays inside"):
        torch.autograd.grad(inner.sum() + last.sum(), inner)


def test_a_custom_function_is_tried_again_with_other_arguments():
    class Scaling(Blocking):
        @staticmethod
        def forward(context, x, scale):
            context.scale = scale
            return x.clone()

    model = tiled(around(lambda m, x: Scaling.apply(x, m.scale), scale=1.0), fallback=False)
    model(torch.randn(6, 4))
    model[1].scale = 0.5
    with pytest.raises(overspill.UnsupportedModelError, match="Scaling"):
        model(torch.randn(6, 4))


def test_a_call_without_a_tensor_is_refused():
    with pytest.raises(overspill.UnsupportedModelError, match="got no tensor at"):
        tiled(Computes(lambda m, count: m.layer(torch.randn(count, 4)), layer=nn.Linear(4, 4)))(6)


def test_weights_that_change_before_the_backward_are_noticed():
    model = tiled(encoder())
    for change in (lambda weight: weight.detach().mul_(2), lambda weight: weight.data.mul_(2)):
        first = model(images())
        model(images())
        change(model[-1].weight)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            first.sum().backward()


def test_a_bad_token_is_named():
    model = tiled(Computes(lambda m, x: m.table(x), table=nn.Embedding(5, 2)))
    with pytest.raises(ValueError, match=r"sample 1 has the token 5 in 'x', but table"):
        model(torch.tensor([[0, 1], [5, 1]]))


def test_wrong_shapes_and_options_raise_as_usual():
    with pytest.raises(RuntimeError, match="channel"):
        tiled(encoder())(torch.randn(2, 4, 8, 8))
    with pytest.raises(ValueError, match="device_memory"):
        tiled(encoder(), device_memory="much")
    with pytest.raises(TypeError, match="Module"):
        tiled(torch.sin)
