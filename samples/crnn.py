"""Trains a CRNN to read strings of digits, in a quarter of the memory that it would take in core.

It draws its own 80 x 180 images, from seven-segment digits that it shifts, slants and blurs.
"""

import argparse
from itertools import groupby

import torch
from torch import Tensor, nn

import overspill

HEIGHT, WIDTH, LONGEST, BLANK = 80, 180, 5, 10
# The ends of each stroke in a box of 1 x 2, and the strokes of each digit.
STROKES = torch.tensor(
    [
        [0, 0, 1, 0],
        [1, 0, 1, 1],
        [1, 1, 1, 2],
        [0, 2, 1, 2],
        [0, 1, 0, 2],
        [0, 0, 0, 1],
        [0, 1, 1, 1],
    ]
).view(7, 2, 2)
DIGITS = ["012345", "12", "01346", "01236", "1256", "02356", "023456", "012", "0123456", "012356"]


class Crnn(nn.Module):
    """The four stages of `convnet`, and a GRU that reads their columns in both directions."""

    def __init__(self, height: int = HEIGHT, hidden: int = 96) -> None:
        super().__init__()

        def unit(inputs: int, outputs: int) -> list[nn.Module]:
            return [
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(True),
            ]

        self.stages = nn.Sequential(
            *[
                nn.Sequential(*unit(i, o), *unit(o, o), nn.MaxPool2d(2, ceil_mode=True))
                for i, o in ((1, 16), (16, 32), (32, 64), (64, 128))
            ]
        )
        self.gru = nn.GRU(128 * -(-height // 16), hidden, bidirectional=True)
        self.fc = nn.Linear(2 * hidden, BLANK + 1)

    def forward(self, images: Tensor) -> Tensor:
        columns = self.stages(images).flatten(1, 2).permute(2, 0, 1)
        return self.fc(self.gru(columns)[0]).log_softmax(2)


def draw(text: list[int]) -> Tensor:
    def between(low: float, high: float) -> float:
        return float(torch.empty(()).uniform_(low, high))

    pitch, tall, slant = between(28, 33), between(16, 26), between(-0.2, 0.2)
    left = between(12, WIDTH - len(text) * pitch + 4)
    ink = torch.zeros(HEIGHT, WIDTH)
    pixels = torch.stack(
        torch.meshgrid(torch.arange(WIDTH), torch.arange(HEIGHT), indexing="xy"), 2
    )
    for place, digit in enumerate(text):
        ends = STROKES[[int(stroke) for stroke in DIGITS[digit]]] * torch.tensor(
            [between(12, 17), tall]
        )
        ends[..., 0] += left + place * pitch + slant * (tall - ends[..., 1])
        ends[..., 1] += between(6, HEIGHT - 6 - 2 * tall)
        ends += torch.randn_like(ends)
        near = slice(max(int(ends[..., 0].min()) - 4, 0), int(ends[..., 0].max()) + 5)
        offset, line = pixels[:, near, None] - ends[:, 0], ends[:, 1] - ends[:, 0]
        along = ((offset * line).sum(3) / line.square().sum(1)).clamp(0, 1)
        distance = (offset - along[..., None] * line).square().sum(3).amin(2).sqrt()
        ink[:, near] += (between(1.8, 3) - distance).clamp(0, 1)
    return (ink.clamp(max=1) * between(0.6, 1) + 0.15 * torch.randn_like(ink))[None]


def make_batch(samples: int) -> tuple[Tensor, Tensor, Tensor]:
    """Images, their digits, and how many of each row's digits count."""
    digits, lengths = (
        torch.randint(10, (samples, LONGEST)),
        torch.randint(2, LONGEST + 1, (samples,)),
    )
    return (
        torch.stack(
            [draw(row[:length].tolist()) for row, length in zip(digits, lengths, strict=True)]
        ),
        digits,
        lengths,
    )


def share_read(
    trainer: overspill.Trainer, images: Tensor, digits: Tensor, lengths: Tensor
) -> float:
    """Of whole strings. A path spells its symbols without their repeats and the blanks."""
    paths = trainer.predict(images).argmax(2).T.tolist()
    texts = [[symbol for symbol, _ in groupby(path) if symbol != BLANK] for path in paths]
    right = [text == digits[i, : lengths[i]].tolist() for i, text in enumerate(texts)]
    return right.count(True) / len(right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--held-out", type=int, default=500)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Its idle threads would spin on the cores that train.
    held_out, example = make_batch(options.held_out), make_batch(options.batch_size)[0]

    model = Crnn()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, options.steps)

    def make_trainer(budget: int | None) -> overspill.Trainer:
        return overspill.Trainer(
            model,
            example,
            optimizer=optimizer,
            loss=nn.CTCLoss(BLANK),
            device=options.device,
            device_memory=budget,
            measure=budget is not None,
        )

    in_core = make_trainer(None).plan["in_core_bytes"]
    trainer = make_trainer(in_core // 4)
    print(
        f"{trainer.plan['device_bytes'] / 2**20:.1f} MiB on {trainer.device}, of "
        f"{in_core / 2**20:.1f} in core"
    )
    for step in range(1, options.steps + 1):
        images, digits, lengths = make_batch(options.batch_size)
        loss = trainer.step(images, (digits, lengths))
        schedule.step()
        if step % 25 == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)
    print(
        f"{share_read(trainer, *held_out):.1%} of {options.held_out} held-out strings are read "
        "correctly"
    )


if __name__ == "__main__":
    main()
