"""Importing a model neither disturbs other threads nor is disturbed by them."""

import logging
import math
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from agreement import Computes, trainer_for
from torch import nn
from torch.utils.checkpoint import checkpoint

import overspill


def test_trainers_are_made_and_traced_again_in_two_threads_at_once(tmp_path):
    def build():
        def forward(m, x):
            return m.head(m.body(x.view(len(x), 2, int(x.shape[2]))).mean(2))

        body = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Dropout(0.3))
        return Computes(forward, body=body, head=nn.Linear(4, 3))

    models = [build() for _ in range(3)]
    for model in models:
        model.load_state_dict(models[0].state_dict())
    inputs, y = [torch.randn(4, 2, length) for length in (6, 7, 8)], torch.randint(3, (4,))

    def work(number):
        overspill.export(models[number], inputs[0], tmp_path / str(number))
        trainer = trainer_for(models[number], inputs[0], dynamic_shapes=True)
        return [trainer.step(x, y) for x in inputs[:2]], trainer.predict(inputs[2]).tolist()

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(work, (0, 1)))
    assert together == 2 * [work(2)]
    assert len({(tmp_path / str(number)).read_bytes() for number in range(3)}) == 1


def test_another_thread_runs_its_own_code_in_the_midst_of_every_trial_and_trace(capsys, caplog):
    layer, ones, draws = nn.Linear(3, 3), torch.ones(2, 3), []
    expected = layer(ones)

    def own_code():
        assert torch.equal(layer(ones), expected)
        assert max(torch.arange(3)) == 2 and isinstance(math.pow(2, 2), float)
        assert checkpoint(torch.is_grad_enabled, use_reentrant=True) is False
        draws.append(torch.rand(()))
        warnings.warn(f"warning {len(draws)}", stacklevel=1)
        logging.getLogger("theirs").error("logged")
        print("printed", file=sys.stderr)

    with ThreadPoolExecutor(1) as pool:

        def forward(m, x):
            pool.submit(own_code).result()
            return m.head(m.dropout(x))

        model = Computes(forward, dropout=nn.Dropout(), head=nn.Linear(3, 2))
        torch.manual_seed(1)
        with pytest.warns(UserWarning) as caught:
            trainer_for(model, ones)
    torch.manual_seed(1)
    assert draws and draws == [torch.rand(()) for _ in draws]
    assert sum(str(one.message).startswith("warning") for one in caught) == len(draws)
    assert caplog.messages.count("logged") == capsys.readouterr().err.count("printed") == len(draws)


def test_random_numbers_that_another_thread_draws_are_not_blamed_on_the_model():
    model = Computes(lambda m, x: m.head(m.dropout(x)), dropout=nn.Dropout(), head=nn.Linear(64, 2))
    x, done = torch.randn(4, 64), threading.Event()

    def draw():
        while not done.wait(1e-4):
            random.random(), np.random.rand(), torch.rand(1)

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        trainer = trainer_for(model, x)
    finally:
        done.set()
        thread.join()
    torch.testing.assert_close(trainer.predict(x), model.eval()(x))
