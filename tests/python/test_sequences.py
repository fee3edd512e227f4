import copy
import subprocess
import sys

import crnn
import fine_tune_encoder
import pytest
import torch
import transformers
from agreement import Computes, check_agreement, check_step, first_output, step_error, trainer_for
from torch import nn

import overspill

VOCABULARY, POSITIONS = 50, 24


def encoder(family="Bert", head="ForSequenceClassification", dropout=0.0):
    config = getattr(transformers, f"{family}Config")(
        vocab_size=VOCABULARY,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=48,
        max_position_embeddings=POSITIONS,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        initializer_range=0.2,
        num_labels=3,
        use_task_id=True,
    )
    return getattr(transformers, family + head)(config).train()


def sentences(samples=5, length=9):
    mask = torch.arange(length) < torch.randint(1, length + 1, (samples, 1))
    tokens = torch.randint(1, VOCABULARY, (samples, length)) * mask
    inputs = {
        "input_ids": tokens,
        "attention_mask": mask.long(),
        "token_type_ids": torch.randint(2, tokens.shape),
    }
    return inputs, torch.randint(3, (samples,))


def strips(samples=5, width=112):
    steps = -(-width // 16)
    lengths = torch.randint(1, 4, (samples,))
    return torch.randn(samples, 1, 20, width), (
        torch.randint(1, 4, (samples, 3)),
        torch.randint(5, steps + 1, (samples,)),
        lengths,
    )


@pytest.mark.parametrize("family", ["Bert", "Ernie"])
def test_an_encoder_agrees_with_pytorch(family):
    check_agreement(lambda: encoder(family), sentences, 2)


def test_a_crnn_agrees_with_pytorch():
    check_agreement(lambda: crnn.Crnn(20, 12), strips, 2, nn.CTCLoss())


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    "options", [{"num_layers": 2, "bidirectional": True, "batch_first": True}, {"bias": False}]
)
def test_recurrent_layers(kind, options):
    def read(model, x):
        layer = model.layer
        start = model.start.expand(
            layer.num_layers * (1 + layer.bidirectional), x.shape[0], -1
        ).contiguous()
        y, last = layer(
            x if layer.batch_first else x.transpose(0, 1),
            start if kind is nn.GRU else (start, 2 * start),
        )
        states = [last] if kind is nn.GRU else last
        parts = [
            y if layer.batch_first else y.transpose(0, 1),
            *(state.transpose(0, 1) for state in states),
        ]
        return torch.cat([part.flatten(1) for part in parts], 1)

    model, x = (
        Computes(read, layer=kind(3, 5, **options), start=torch.randn(1, 1, 5)),
        torch.randn(5, 4, 3),
    )
    check_step(model, x, torch.randn_like(model(x)), loss=nn.MSELoss())


def test_tied_weights_are_one_tensor():
    model, (inputs, _) = encoder(head="ForMaskedLM"), sentences()
    labels = inputs["input_ids"].masked_fill(torch.rand(5, 9) < 0.5, -100)
    trainer, eager = trainer_for(model, inputs, tile=2), copy.deepcopy(model).double()
    loss = eager(**inputs, labels=labels).loss
    assert trainer.step(inputs, labels) == pytest.approx(loss.item(), 1e-5)
    loss.backward()
    torch.optim.SGD(eager.parameters(), 1.0).step()
    assert step_error(model.state_dict(), eager.state_dict(), trainer.state_dict()) < 1e-4


def test_a_large_tied_table_is_cut_into_slices():
    rows = 70_000  # Of 128 floats, so a little over 32 MiB.
    model = Computes(
        lambda m, x: nn.functional.linear(m.table(x).mean(1), m.table.weight) / 2,
        table=nn.Embedding(rows, 128, padding_idx=rows - 2),
    )
    tokens = torch.tensor([[0, rows // 2 - 1, rows // 2], [rows - 1, rows - 2, 0], [7, 7, 7]])
    trainer = check_step(model, tokens, torch.tensor([3, rows - 1, 7]))
    assert trainer.plan["minimum_device_bytes"] < 1.6 * rows * 128 * 4


def test_lengths_change_from_step_to_step_within_one_budget():
    model, budget = encoder(), 160_000
    eager = copy.deepcopy(model)
    trainer = trainer_for(
        model,
        sentences()[0],
        optimizer=torch.optim.Adam(model.parameters(), eps=1e-4),
        device_memory=budget,
    )
    optimizer = torch.optim.Adam(eager.parameters(), eps=1e-4)
    for samples, length in [(5, 9), (5, 4), (5, POSITIONS), (3, 1), (5, 4), (1, 17), (5, 9)]:
        inputs, labels = sentences(samples, length)
        loss = eager(**inputs, labels=labels).loss
        assert trainer.step(inputs, labels) == pytest.approx(loss.item(), 1e-3)
        assert trainer.plan["device_bytes"] <= budget
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert step_error(model.state_dict(), eager.state_dict(), trainer.state_dict()) < 1e-3
    inputs = sentences(7, 12)[0]
    torch.testing.assert_close(
        trainer.predict(inputs), first_output(eager.eval(), inputs), rtol=1e-3, atol=1e-4
    )

    inputs, labels = sentences()
    inputs["input_ids"][3, 2] = VOCABULARY
    with pytest.raises(
        ValueError,
        match=r"sample 3 has the token 50 in 'input_ids', but bert.embeddings.word_embeddings",
    ):
        trainer.step(inputs, labels)
    with pytest.raises(
        ValueError, match=r"'input_ids' of shape \[5, 25\].* \[5, 9\].*: bert.embeddings "
    ):
        trainer.step(*sentences(5, POSITIONS + 1))
    assert trainer.step(*sentences()) > 0


def test_dropout_is_the_same_under_every_budget():
    model, batch = encoder(dropout=0.2), sentences()
    roomy = trainer_for(model, batch[0], tile=2)
    tight = trainer_for(model, batch[0], tile=2, device_memory=roomy.plan["minimum_device_bytes"])
    loss = roomy.step(*batch)
    assert loss == tight.step(*batch)
    assert loss != pytest.approx(model.eval()(**batch[0], labels=batch[1]).loss.item(), 1e-3)
    torch.testing.assert_close(roomy.state_dict(), tight.state_dict(), rtol=0, atol=0)


def test_ctc_takes_its_targets_in_each_form_and_names_a_bad_sample():
    model, images = crnn.Crnn(20, 4), torch.randn(3, 1, 20, 64)
    trainer = trainer_for(
        model, images, loss=nn.CTCLoss(), optimizer=torch.optim.SGD(model.parameters(), 0)
    )
    padded, lengths, steps = (
        torch.tensor([[1, 2, 0], [3, 3, 1], [9, 0, 0]]),
        torch.tensor([2, 3, 1]),
        [4, 4, 4],
    )
    expected = nn.CTCLoss()(model(images), padded, torch.tensor(steps), lengths).item()
    for targets in (
        [padded],
        [(padded, lengths)],
        [padded, steps, lengths],
        [(padded[padded > 0], lengths)],
    ):
        assert trainer.step(images, *targets) == pytest.approx(expected, 1e-4)
    wider = torch.randn(3, 1, 20, 100)
    assert trainer.step(wider, padded) == pytest.approx(
        nn.CTCLoss()(model(wider), padded, (7, 7, 7), (2, 3, 1)).item(), 1e-4
    )
    for message, inputs, targets in [
        ("sample 2 has an empty CTC target", images, (padded, [2, 3, 0])),
        (
            "sample 1 has a CTC target that is too long: its 3 labels need 4 steps",
            images,
            (padded, [4, 3, 4], lengths),
        ),
        ("sample 0 has the CTC label 0", images, (padded, [3, 3, 1])),
        ("sample 2 has the CTC label 11", images, (padded + 2, lengths)),
        ("sample 0 has an input length of 5", images, (padded, [5, 4, 4], lengths)),
        (
            r"'images' of shape \[3, 1, 40, 64\].*: gru \(GRU\)",
            torch.randn(3, 1, 40, 64),
            (padded, lengths),
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer.step(inputs, targets)


def test_zero_infinity_skips_a_target_that_is_too_long():
    model = Computes(
        lambda m, x: m.linear(x).log_softmax(2).transpose(0, 1), linear=nn.Linear(3, 4)
    )
    targets = torch.tensor([[1, 1, 1], [0, 1, 2]]), torch.tensor([4, 4]), torch.tensor([3, 3])
    with pytest.warns(UserWarning, match="sample 0 .* counts as zero"):
        check_step(
            model, torch.randn(2, 4, 3), targets, loss=nn.CTCLoss(3, "sum", zero_infinity=True)
        )


@pytest.mark.full
@pytest.mark.parametrize("sample", ["crnn", "fine_tune_encoder"])
def test_a_sample_learns(sample, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath / "build" / "python"))
    script = pytestconfig.rootpath / "samples" / f"{sample}.py"
    printed = subprocess.run(
        [sys.executable, script], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    print(printed)
    assert float(printed.splitlines()[-1].partition("%")[0]) >= 90


def test_the_encoder_sample_reads_what_spreadsheets_save(tmp_path):
    path = tmp_path / "reviews.csv"
    path.write_bytes('\ufeffLabel; Text\r\nGood ;"fine; warm"\r\n;\r\nbad;dull café\r\n'.encode())
    assert fine_tune_encoder.read_rows(path) == [("fine; warm", "good"), ("dull café", "bad")]
    path.write_text("text,label\nfine,good\ndull, long,bad\n")
    with pytest.raises(SystemExit, match="line 3 needs one text and one label"):
        fine_tune_encoder.read_rows(path)


@pytest.mark.parametrize("lengths", [(3, 6, 3), (6, 3)])
def test_the_classes_stay_last_when_a_length_equals_their_count(lengths):
    model = nn.Embedding(VOCABULARY, 3)
    trainer = trainer_for(
        model,
        torch.randint(VOCABULARY, (5, lengths[0])),
        optimizer=torch.optim.SGD(model.parameters(), 0),
    )
    for length in lengths:
        tokens, tags = torch.randint(VOCABULARY, (5, length)), torch.randint(3, (5, length))
        expected = nn.functional.cross_entropy(model(tokens).mT, tags).item()
        assert trainer.step(tokens, tags) == pytest.approx(expected, 1e-5)


def test_a_length_that_points_past_its_sequence_is_named():
    def last_step(model, x, lengths):
        return model.gru(x)[0].gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, 4))[:, 0]

    model, y = Computes(last_step, gru=nn.GRU(3, 4, batch_first=True)), torch.arange(3)
    trainer = check_step(model, (torch.randn(3, 5, 3), torch.tensor([5, 1, 2])), y)
    with pytest.raises(ValueError, match=r"sample 2 has the index 7, .* only 0 to 6"):
        trainer.step((torch.randn(3, 7, 3), torch.tensor([7, 1, 8])), y)


def test_a_causal_mask_needs_no_hint():
    layers = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu", batch_first=True), 1
    )
    model = Computes(
        lambda m, x: m.layers(x, torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1)),
        layers=layers,
    )
    check_step(model, torch.randn(3, 5, 4), torch.randn(3, 5, 4), loss=nn.MSELoss())


def test_ctc_refuses_logits():
    with pytest.raises(ValueError, match="log_softmax"):
        trainer_for(nn.Linear(3, 4), torch.randn(2, 5, 3), loss=nn.CTCLoss())


def test_a_length_past_the_budget_is_named_before_its_step():
    model = Computes(
        lambda m, x: m.attention(x, x, x)[0].mean(1),
        attention=nn.MultiheadAttention(4, 2, batch_first=True),
    )
    x, y = torch.randn(3, 5, 4), torch.arange(3)
    trainer = trainer_for(model, x, device_memory="256KiB")
    with pytest.raises(overspill.BudgetError, match=r"'x' of shape \[3, 4000, 4\].*attention"):
        trainer.step(torch.randn(3, 4000, 4), y)
    assert trainer.step(x, y) == trainer_for(model, x).step(x, y)
