"""Mixed precision, through `wrap` under autocast and through `Trainer`."""

import copy
import json
import logging
import warnings

import pytest
import torch
import torch.nn.functional as F
from agreement import DEVICE, Computes, Square, trainer_for
from loops import assert_same, check_loop, encoder, gradients, images, tiled
from torch import nn

import overspill
from gradient_errors import SHAPES, error_ratios

NARROW = {"fp16": torch.float16, "bf16": torch.bfloat16}
CLOSE = {"fp16": 5e-3, "bf16": 4e-2}
QUICK = ("convnet", "dgcnn-seg", "small-bert")

pytestmark = pytest.mark.filterwarnings("ignore:.* has no fast arithmetic")
both = pytest.mark.parametrize("precision", NARROW)


@pytest.mark.parametrize(
    "name",
    [
        *QUICK,
        *(
            pytest.param(one, marks=pytest.mark.full)
            for one in (*SHAPES, "bert")
            if one not in QUICK
        ),
    ],
)
def test_each_gradient_is_at_most_twice_as_wrong_as_under_autocast(name):
    for ratios in error_ratios(name, DEVICE).values():
        assert {key: one for key, one in ratios.items() if not one <= 2} == {}


@both
def test_wrap_follows_autocast_from_call_to_call(precision):
    plans = []

    def loop(wrap):
        model, seen = wrap(encoder()), []
        for enabled in (True, False, True):
            model.zero_grad()
            with torch.autocast("cpu", NARROW[precision], enabled=enabled):
                y = model(images())
                loss = F.cross_entropy(y, torch.arange(7) % 4)
            loss.backward()
            seen.append((y, gradients(model)))
            plans.append(getattr(model, "plan", None))
        return seen

    check_loop(loop, tolerance=CLOSE[precision])
    assert [plan["precision"] for plan in plans[:3]] == [precision, "fp32", precision]


def test_a_given_precision_wins_over_autocast_and_needs_none():
    model, x = encoder(), images()
    expected = copy.deepcopy(model)(x)
    narrow, wide = (tiled(copy.deepcopy(model), precision=one) for one in ("bf16", "fp32"))
    assert_same(narrow(x), expected, CLOSE["bf16"])
    with torch.autocast("cpu"):
        assert_same(wide(x), expected)
    assert (narrow.plan["precision"], wide.plan["precision"]) == ("bf16", "fp32")
    with pytest.raises(ValueError, match="precision must be one of fp32, tf32, fp16, bf16"):
        tiled(model, precision="half")


def beyond_fp16(device):
    """Its middle is past fp16's range, so only a region in 32 bits can compute it."""

    def forward(self, x):
        x = self.first(x)
        with torch.autocast(device, enabled=False):
            x = F.relu(self.second(x.float() * 1e6)) / 1e6
        return self.third(x)

    return Computes(forward, first=nn.Linear(4, 8), second=nn.Linear(8, 8), third=nn.Linear(8, 3))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_region_that_turns_autocast_off_keeps_32_bits(device, tmp_path, command):
    model, x = beyond_fp16(device), torch.randn(7, 4)
    expected = model(x).detach()
    with torch.autocast("cpu", torch.float16), torch.no_grad():
        assert_same(tiled(model)(x), expected.half(), CLOSE["fp16"])
    assert_same(trainer_for(model, x, precision="fp16").predict(x), expected, CLOSE["fp16"])
    overspill.export(model, x, path := tmp_path / "model.safetensors")
    text = command("plan", "--model", path, "--precision", "fp16", "--print-graph", "cast")
    products = [line for line in text.splitlines() if "= linear(" in line]
    assert [": f16[" in line for line in products] == [True, False, True]


def test_a_model_may_turn_autocast_on_for_a_part_of_itself():
    def forward(self, x):
        with torch.autocast("cpu", torch.float16):
            x = self.first(x)
        return x, self.second(x.float() * 1e6)

    model, x = Computes(forward, first=nn.Linear(4, 8), second=nn.Linear(8, 3)), torch.randn(7, 4)
    wrapped = tiled(copy.deepcopy(model))
    assert_same(wrapped(x), model(x), CLOSE["fp16"])
    assert wrapped.plan["precision"] == "fp16"


LAYERS = {
    "instance norm": lambda self, x: F.leaky_relu(self.instance(self.conv(x))),
    "group norm": lambda self, x: self.group(self.conv(x)),
    "layer norm": lambda self, x: F.layer_norm(self.conv(x), (8,)),
    "softmax": lambda self, x: self.conv(x).softmax(1),
    "log softmax": lambda self, x: self.conv(x).log_softmax(-1),
    "resizing": lambda self, x: F.interpolate(self.conv(x), scale_factor=2, mode="bilinear"),
    "pooling": lambda self, x: F.adaptive_avg_pool2d(F.avg_pool2d(self.conv(x), 3, 1), 4),
    "padding": lambda self, x: F.pad(self.conv(x), (1, 2, 0, 1), mode="circular").transpose(1, 3),
    "depthwise": lambda self, x: self.depthwise(self.conv(x)),
    "transposed": lambda self, x: self.up(self.conv(x)),
    "joined with floats": lambda self, x: torch.cat([self.conv(x), x], 1),
    "scaled by weights": lambda self, x: self.conv(x) * self.scale,
    "masked": lambda self, x: self.conv(x) * ~(x[:, :1] > 0),
    "product of activations": lambda self, x: (y := self.conv(x)) @ y.transpose(2, 3),
    "attention": lambda self, x: F.scaled_dot_product_attention(y := self.conv(x), y, y),
    "recurrent": lambda self, x: self.gru(self.conv(x).mean(1))[0].float(),
    "custom function": lambda self, x: Square.apply(self.conv(x)),
    "left to PyTorch": lambda self, x: (y := self.conv(x).flatten(1)) @ y.cumsum(0).t(),
}


@both
@pytest.mark.parametrize("name", LAYERS)
def test_layers_give_autocasts_types_and_gradients(name, precision):
    def loop(wrap):
        model = wrap(
            Computes(
                LAYERS[name],
                conv=nn.Conv2d(3, 8, 3, padding=1, bias=False),
                instance=nn.InstanceNorm2d(8, affine=True),
                group=nn.GroupNorm(2, 8),
                depthwise=nn.Conv2d(8, 8, 3, groups=8),
                up=nn.ConvTranspose2d(8, 5, 2, 2),
                gru=nn.GRU(8, 4, batch_first=True),
                scale=torch.randn(8, 1, 1),
            )
        )
        x = images().requires_grad_()
        with torch.autocast("cpu", NARROW[precision]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the batch cannot be cut")
            y = model(x)
        (y * torch.randn(y.shape)).sum().backward()
        return y, x.grad, gradients(model)

    check_loop(loop, tolerance=CLOSE[precision] * (8 if name == "instance norm" else 1))


def test_the_users_grad_scaler_sees_overflows():
    def loop(wrap):
        model, scaler, seen = wrap(encoder()), torch.amp.GradScaler("cpu", 2.0**40, 2, 2**-12), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(images()), torch.arange(7) % 4)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            seen.append((scaler.get_scale(), copy.deepcopy(model.state_dict())))
        assert seen[1][0] == 2**16
        return seen

    check_loop(loop, tolerance=CLOSE["fp16"])


def test_a_trainer_keeps_32_bits_under_autocast():
    model, x = encoder(), images()
    with torch.autocast("cpu"):
        trainer = trainer_for(model, x)
        predicted = trainer.predict(x)
    assert (trainer.plan["precision"], trainer.loss_scale) == ("fp32", 1)
    assert_same(predicted, model.eval()(x).detach())


@pytest.mark.parametrize(
    "loss",
    [
        nn.MSELoss(),
        lambda y, t: ((y - t) ** 2).mean(),
        lambda y, t: (y - t).cumsum(0).square().mean(),
    ],
    ids=["known", "traced", "on the host"],
)
def test_a_trainer_in_fp16_skips_what_overflows_and_adam_does_not_count_it(loss, caplog):
    model, x, target = encoder(), images(), 300 * torch.randn(7, 4)
    reference = copy.deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1)
    trainer = trainer_for(model, x, optimizer=optimizer, loss=loss, precision="fp16")
    with caplog.at_level(logging.WARNING, "overspill"):
        for _ in range(16):
            trainer.step(x, target)
    skipped = len(caplog.records)
    assert 0 < skipped < 14
    assert "step 1 overflowed at a loss scale of 65536" in caplog.text
    assert trainer.loss_scale == 65536 / 2**skipped

    start = copy.deepcopy(dict(reference.named_parameters()))
    theirs = torch.optim.Adam(reference.parameters(), 0.01, eps=1)
    for _ in range(16 - skipped):
        theirs.zero_grad()
        loss(reference(x), target).backward()
        theirs.step()
    trainer.sync()
    assert {int(one["step"]) for one in optimizer.state.values()} == {16 - skipped}
    changes = [{n: p - start[n] for n, p in one.named_parameters()} for one in (model, reference)]
    assert_same(*changes, 1e-2)


def test_a_checkpoint_keeps_the_scale_and_warns_of_another_precision(tmp_path):
    model, x, target = encoder(), images(), 300 * torch.randn(7, 4)
    first, second, other = (
        trainer_for(
            own := copy.deepcopy(model),
            x,
            optimizer=torch.optim.Adam(own.parameters()),
            loss=nn.MSELoss(),
            precision=precision,
        )
        for precision in ("fp16", "fp16", "bf16")
    )
    for _ in range(3):
        first.step(x, target)
    first.save_checkpoint(path := tmp_path / "checkpoint.safetensors")
    second.load_checkpoint(path)
    assert second.loss_scale == first.loss_scale < 65536
    for _ in range(9):
        assert first.step(x, target) == second.step(x, target)
    assert_same(second.state_dict(), first.state_dict(), 0)
    with pytest.warns(UserWarning, match="the checkpoint is of fp16, and training goes on in bf16"):
        other.load_checkpoint(path)


def test_slow_arithmetic_is_mentioned_once(command):
    model = overspill.wrap(encoder(), device="cpu", precision="fp16", measure=False)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for count in (7, 7, 5):
            model(images(count)).sum().backward()
    assert [str(one.message)[:39] for one in said] == ["this CPU has no fast arithmetic in fp16"]
    flags = ["--model", "convnet", "--input-shape", "28x28x1", "--machine", "rtx2080"]
    assert "--precision fp16 is recommended" in command("plan", *flags)
    assert json.loads(command("plan", *flags, "--json"))["recommended_precision"] == "fp16"


def copied(model, x):
    room = torch.zeros(x.shape)
    room[:] = model.a(x)
    return room


def in_bf16(model, x):
    hidden = model.a(x)
    with torch.autocast("cpu", torch.bfloat16):
        return model.b(hidden.float() * 1e6).float() * 1e-6


WIDENINGS = {
    "float": lambda m, x: m.a(x).float(),
    "to": lambda m, x: m.a(x).to(torch.float32),
    "double": lambda m, x: m.a(x).double(),
    "a mask": lambda m, x: m.a(x) * (x > 0).float(),
    "a copy": copied,
    "a mean": lambda m, x: m.a(x).mean(1, keepdim=True, dtype=torch.float32),
    "autocast's list": lambda m, x: nn.functional.l1_loss(m.a(x), m.a(-x), reduction="none"),
    "a region": in_bf16,
}


@pytest.mark.filterwarnings("ignore:this .* no fast arithmetic")
@pytest.mark.parametrize("name", WIDENINGS)
def test_what_the_model_widens_has_the_range_of_32_bits(name):
    def beyond_fp16(model, x):
        return nn.functional.max_pool1d(WIDENINGS[name](model, x) * 1e6, 2) * 1e-6

    model, x = (
        Computes(beyond_fp16, a=nn.Linear(16, 16), b=nn.Linear(16, 16)),
        torch.randn(4, 6, 16),
    )
    with torch.autocast("cpu", torch.float16):
        expected, found = model(x), [tiled(model)(x)]
    if name in ("float", "to", "double"):
        found += [
            tiled(model, precision="fp16")(x),
            trainer_for(model, x, precision="fp16").predict(x),
        ]
    for one in found:
        torch.testing.assert_close(one.float(), expected.float(), atol=0.02, rtol=0.02)
