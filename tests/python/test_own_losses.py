"""A trainer with a loss function of the user's, and the outputs that it keeps."""

import copy

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes, trainer_for
from loops import assert_same, block, images
from torch import nn

import overspill

pytestmark = pytest.mark.filterwarnings("error:the model returns several")


def segmenter():
    def heads(m, x):
        x = m.body(x)
        return {"logits": m.head(x), "side": m.side(x.mean((2, 3))), "note": "text"}

    return Computes(heads, body=block(3, 5), head=nn.Conv2d(5, 3, 1), side=nn.Linear(5, 4))


def dice(outputs, labels):
    soft, hot = outputs["logits"].softmax(1), F.one_hot(labels, 3).movedim(3, 1)
    return 1 - (2 * (soft * hot).sum((0, 2, 3)) / (soft + hot).sum((0, 2, 3))).mean()


def contrastive(outputs, _labels):
    side = F.normalize(outputs["side"])
    return F.cross_entropy(side @ side.T, torch.arange(len(side)))


def either(outputs, labels):
    return dice(outputs, labels) if len(labels) % 2 else contrastive(outputs, labels)


def branching(outputs, labels):
    loss = F.cross_entropy(outputs["logits"], labels)
    return loss + outputs["side"].square().mean() if loss.item() > 0 else loss


def follow_pytorch(loss, counts=(7, 7, 4, 1), before_step=lambda: None, **options):
    model = segmenter()
    eager = copy.deepcopy(model)
    optimizers = [
        torch.optim.SGD(one.parameters(), 0.1, 0.9, weight_decay=0.1) for one in (model, eager)
    ]
    trainer = trainer_for(model, images(), loss=loss, optimizer=optimizers[0], tile=3, **options)
    for count in counts:
        before_step()
        x, labels = images(count), torch.randint(3, (count, 8, 8))
        optimizers[1].zero_grad()
        (expected := loss(outputs := eager(x), labels)).backward()
        optimizers[1].step()
        assert trainer.step(x, labels) == pytest.approx(expected.item(), 1e-4, 1e-6)
    assert_same(trainer.state_dict(), eager.state_dict())
    return trainer, outputs


@pytest.mark.parametrize("loss", [dice, contrastive, either, branching])
def test_any_function_trains_as_in_pytorch(loss):
    trainer, expected = follow_pytorch(loss, keep_outputs=True)
    assert_same(
        trainer.outputs, expected | {key: expected[key].detach() for key in ("logits", "side")}
    )
    assert trainer.predict(images(9)).shape == (9, 3, 8, 8)


def test_a_loss_that_can_be_traced_gets_no_values_on_the_host():
    def noting(outputs, labels):
        assert type(outputs["logits"]) is not torch.Tensor
        return dice(outputs, labels)

    trainer = trainer_for(segmenter(), images(), loss=noting)
    trainer.step(images(), torch.randint(3, (7, 8, 8)))
    with pytest.raises(ValueError, match="sample 0 has the index 3"):
        trainer.step(images(), torch.full((7, 8, 8), 3))


def test_numbers_and_tensors_that_the_loss_reads_are_followed():
    weights, scale = torch.ones(4), [1.0]

    def change():
        weights.uniform_()
        scale[0] *= 0.9

    def loss(outputs, _):
        return scale[0] * (outputs["side"] * weights).square().mean()

    follow_pytorch(loss, (7,) * 5, change)


def test_a_loss_that_keeps_a_log_or_has_parameters_gets_real_values():
    log, temperature = [], torch.ones((), requires_grad=True)

    def loss(outputs, labels):
        log.append(dice(outputs, labels).detach())
        return dice(outputs, labels) * temperature

    follow_pytorch(loss, (7, 7))
    assert len(log) == 4
    torch.testing.assert_close(temperature.grad, sum(log))


def test_a_loss_with_a_counter_is_called_once_a_step():
    calls = 0

    def warming_up(outputs, labels):
        nonlocal calls
        calls += 1
        return dice(outputs, labels) * calls

    model, x, labels = segmenter(), images(), torch.randint(3, (7, 8, 8))
    expected = dice(copy.deepcopy(model)(x), labels).item()
    assert trainer_for(model, x, loss=warming_up).step(x, labels) == pytest.approx(expected, 1e-5)
    assert calls == 1


def test_a_loss_cannot_read_what_the_model_stores():
    def storing(m, x):
        m.penalty = x.square().mean()
        return m.layer(x)

    model = Computes(storing, layer=nn.Linear(4, 4), penalty=0)
    with pytest.raises(overspill.UnsupportedModelError, match="nothing is stored"):
        trainer_for(model, torch.randn(5, 4), loss=lambda y, _: y.sum() + model.penalty)


def test_a_loss_that_fails_or_is_not_finite_changes_nothing():
    model = segmenter()
    faults = [
        (FloatingPointError, "step 1 is nan", lambda y, _: (y["side"] / 0).sum() * 0),
        (FloatingPointError, "step 1 is inf", lambda y, _: y["side"].sort()[0].sum() + torch.inf),
        (TypeError, r"one float, but returned .* \[7, 4\]", lambda y, _: y["side"]),
        (KeyError, "missing", lambda y, _: y["missing"]),
        (ValueError, "none of the model's outputs", lambda y, _: y["side"].detach().sum()),
        (
            overspill.UnsupportedModelError,
            "reads the model's side.weight at",
            lambda y, _: y["side"].sum() + model.side.weight.sum(),
        ),
    ]
    for kind, words, loss in faults:
        trainer = trainer_for(model, images(), loss=loss)
        with pytest.raises(kind, match=words):
            trainer.step(images(), None)
        assert_same(trainer.state_dict(), model.state_dict(), 0)


def test_outputs_beside_a_built_in_loss():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(5, 4)
    expected = copy.deepcopy(model)(x[:3]).detach()
    trainer = trainer_for(model, x, keep_outputs=True, tile=2)
    assert trainer.outputs is None
    trainer.step(x[:3], torch.arange(3))
    assert_same(trainer.outputs, expected)
    with pytest.raises(ValueError, match="keep_outputs=True"):
        _ = trainer_for(model, x).outputs
