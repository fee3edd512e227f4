"""What a training loop may do with a wrapped model."""

import copy
import gc
import io
import pickle
import threading
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from agreement import Computes
from loops import assert_same, block, check_loop, encoder, gradients, images, tiled
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import overspill


def test_accumulation_clipping_a_scheduler_a_scaler_and_an_average():
    def loop(wrap):
        model = encoder()
        optimizer = torch.optim.RMSprop(model.parameters(), 1e-2, eps=1e-2)
        model = wrap(model)
        average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5), use_buffers=True)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        scaler = torch.amp.GradScaler("cpu")
        for step, (count, side) in enumerate([(7, 8), (7, 10), (2, 8), (1, 8)]):
            loss = F.cross_entropy(model(images(count, side)), torch.randint(4, (count,)))
            scaler.scale(loss).backward()
            if step % 2:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                schedule.step()
                average.update_parameters(model)
        with torch.inference_mode():
            return model.state_dict(), average.eval()(images(3))

    check_loop(loop)


def test_a_scaler_sees_an_overflow_and_skips_the_update():
    model = tiled(encoder())
    before = copy.deepcopy(dict(model.named_parameters()))
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    scaler.scale(1e4 * model(images()).sum()).backward()
    scaler.step(torch.optim.SGD(model.parameters(), 1))
    scaler.update()
    assert scaler.get_scale() == 2.0**126
    assert_same(dict(model.named_parameters()), before, 0)


def test_an_optimizer_with_a_closure():
    def loop(wrap):
        model, x = wrap(encoder()), images()
        optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)

        def closure():
            optimizer.zero_grad()
            loss = (model(x) - 1).square().mean()
            loss.backward()
            return loss

        optimizer.step(closure)
        return model.state_dict()

    check_loop(loop, tolerance=2e-3)


def test_an_optimizer_for_sparse_gradients():
    def loop(wrap):
        model = wrap(nn.Sequential(nn.Embedding(20, 3, sparse=True), nn.Tanh()))
        optimizer = torch.optim.SparseAdam(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randint(20, (4, 2))).sum().backward()
            optimizer.step()
        return model.state_dict()

    check_loop(loop)


def test_several_calls_before_a_backward_and_one_that_gets_none():
    def loop(wrap):
        model = wrap(encoder())
        first, dropped, second = model(images()), model(images(4)), model(images(7, 6))
        with torch.no_grad():
            seen = model.eval()(images(2)), model.train()(images(5))
        F.cross_entropy(first @ second.T, torch.arange(7)).backward()
        return dropped, seen, gradients(model), model.state_dict()

    check_loop(loop)


def test_a_later_call_does_not_change_the_statistics_of_an_earlier_one():
    model, x = encoder().eval(), images()
    expected = copy.deepcopy(model)
    expected(x).sum().backward()
    wrapped = tiled(model)
    y = wrapped(x)
    wrapped.train()(images())
    y.sum().backward()
    assert_same(gradients(model), gradients(expected))


def test_two_models_input_gradients_freezing_and_a_kept_graph():
    def loop(wrap):
        maker, judge = wrap(block(3, 3)), wrap(encoder(1))
        x, seen = images().requires_grad_(), []
        for frozen in (judge, judge[0], nn.Identity()):
            frozen.requires_grad_(False)
            score = judge(maker(x))
            seen.append(torch.autograd.grad(score.sum(), x, retain_graph=True))
            score.square().sum().backward()
            frozen.requires_grad_(True)
            seen.append(copy.deepcopy([gradients(maker), gradients(judge), x.grad]))
        return seen

    check_loop(loop)


def test_an_unused_output_gives_its_parameters_no_gradient():
    def heads(m, x):
        x = m.body(x)
        return {"a": m.a(x), "b": [m.b(x), None, "text"], "best": x.argmax(1)}

    def loop(wrap):
        model = wrap(Computes(heads, body=encoder(), a=nn.Linear(4, 2), b=nn.Linear(4, 2)))
        seen = []
        for pick in (lambda y: y["a"], lambda y: y["b"][0], lambda y: y["a"] * y["b"][0]):
            model.zero_grad()
            pick(outputs := model(images())).sum().backward()
            seen.append((outputs, gradients(model)))
        return seen

    check_loop(loop)


def test_the_wrapper_is_the_model_to_all_that_handles_it():
    model = encoder()
    model.note = "kept"
    wrapped = tiled(model)
    assert wrapped.to("cuda").cuda() is wrapped and wrapped.plan is None
    assert isinstance(wrapped, nn.Sequential) and wrapped.note == "kept" and wrapped[0] is model[0]
    assert list(map(id, wrapped.parameters())) == list(map(id, model.parameters()))
    assert not wrapped.eval().training and not model.training
    saved, other, x = io.BytesIO(), encoder().eval(), images()
    torch.save(other.state_dict(), saved)
    wrapped(x)
    wrapped.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    copies = [copy.deepcopy(wrapped), pickle.loads(pickle.dumps(wrapped))]
    wrapped[-1].weight.data.zero_()
    for one in copies:
        assert_same(one(x), other(x))
        assert one.plan["tile"] == 3
    assert_same(wrapped(x), model(x))


def test_every_budget_gives_the_same_bits_and_is_kept():
    model, x = encoder(), images(12, 48)
    resident = tiled(copy.deepcopy(model), x)
    least = resident.plan["minimum_device_bytes"]
    assert least < resident.plan["in_core_bytes"] / 2
    results = []
    for one in (resident, tiled(copy.deepcopy(model), device_memory=least)):
        one(x).square().sum().backward()
        results.append((gradients(one), one.state_dict()))
    assert one.plan["device_bytes"] <= least
    torch.testing.assert_close(*results, rtol=0, atol=0)
    with pytest.raises(overspill.BudgetError, match=r"Sequential on \[12, 3, 48, 48\]") as caught:
        tiled(model, x, device_memory=least // 2)
    assert caught.value.least_bytes == least
    assert model[0][1].num_batches_tracked == 0


def test_dropout_follows_manual_seed_and_its_backward_has_the_same_mask():
    model = tiled(
        Computes(lambda m, x: m.drop(x * m.scale), drop=nn.Dropout(), scale=torch.ones(64))
    )
    x = torch.ones(7, 64)
    torch.manual_seed(3)
    first, second = model(x), model(x)
    first.sum().backward()
    torch.manual_seed(3)
    assert model(x).equal(first) and not first.equal(second)
    assert 0.4 < (first == 0).float().mean() < 0.6
    torch.testing.assert_close(model.scale.grad, first.sum(0))
    assert model.eval()(x).equal(x)


def test_hooks_that_do_run():
    def loop(wrap):
        model, seen = wrap(encoder()), []
        model[0].register_forward_hook(lambda _, __, y: seen.append(y))
        model[1].register_forward_pre_hook(lambda _, x: 2 * x[0])
        model[-1].weight.register_hook(lambda slope: 3 * slope)
        y = model(images())
        y.register_hook(lambda slope: -slope)
        (y.sum() + seen[0].square().sum()).backward()
        return seen, gradients(model)

    check_loop(loop)


def test_autocast_around_the_call():
    model, x = encoder(), images()
    expected = copy.deepcopy(model)(x)
    with torch.autocast("cpu"):
        loss = (y := tiled(model)(x)).square().mean()
    loss.backward()
    assert_same(y.float(), expected, 2e-2)
    assert all(one.grad.dtype == torch.float32 for one in model.parameters())


def test_a_step_keeps_no_batch_alive():
    model, x = tiled(encoder()), images()
    gc.disable()
    try:
        loss, batch = model(x).sum(), weakref.ref(x)
        loss.backward()
        del x
        assert batch() is None
    finally:
        gc.enable()


def test_models_in_threads():
    models, x = [encoder() for _ in range(3)], images()
    expected = [copy.deepcopy(one) for one in models]

    def train(model):
        for _ in range(3):
            model(x).square().sum().backward()

    threads = [
        threading.Thread(target=partial(train, one)) for one in [*map(tiled, models), *expected]
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(list(map(gradients, models)), list(map(gradients, expected)))
