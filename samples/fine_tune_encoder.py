"""Fine-tunes an encoder from `transformers` in less device memory than its weights take.

--data is a CSV file with the columns `text` and `label`. Without it, the sample makes up reviews.
Each batch is padded to its own longest text.
"""

import argparse
import csv
import random
from pathlib import Path

import torch
import transformers

import overspill


def made_up_reviews(count: int) -> list[tuple[str, str]]:
    verdicts = {
        "good": ["a delight", "superb", "well worth the money", "better than I had hoped"],
        "bad": ["a mess", "dreadful", "a waste of an evening", "duller than I had feared"],
    }
    openings = [
        "",
        "Frankly,",
        "After a week of thinking it over, I find that",
        "We all agreed that",
    ]
    subjects = ["the film", "this book", "the second act", "their new album", "dinner"]
    return [
        (
            f"{random.choice(openings)} {random.choice(subjects)} was "
            f"{random.choice(verdicts[label])}.",
            label,
        )
        for label in random.choices(list(verdicts), k=count)
    ]


def read_rows(path: Path) -> list[tuple[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        header = file.readline()
        delimiter = max(",;\t", key=header.count)
        names = [name.strip().lower() for name in next(csv.reader([header], delimiter=delimiter))]
        if not {"text", "label"} <= set(names):
            raise SystemExit(f"{path}: the first line must name the columns text and label")
        reader = csv.DictReader(file, names, restval="", delimiter=delimiter, skipinitialspace=True)
        rows = []
        for row in reader:
            text, label = row["text"].strip(), row["label"].strip().lower()
            if bool(text) != bool(label) or any(row.get(None, ())):
                raise SystemExit(f"{path}: line {reader.line_num + 1} needs one text and one label")
            if text:
                rows.append((text, label))
    if len({label for _, label in rows}) < 2:
        raise SystemExit(f"{path}: there must be texts of at least two labels")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="google-bert/bert-base-uncased", help="a name on the Hub, or a folder"
    )
    parser.add_argument("--data", type=Path)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-length", type=int, default=128, help="in tokens; a multiple of 8")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--device-memory", default="256MiB")
    parser.add_argument("--out", type=Path, help="a folder for the tuned model")
    options = parser.parse_args()
    if options.data and not options.data.is_file():
        parser.error(f"there is no file {options.data}")
    random.seed(0)
    torch.manual_seed(0)

    rows = read_rows(options.data) if options.data else made_up_reviews(400)
    random.shuffle(rows)
    classes = sorted({label for _, label in rows})
    texts = [text for text, _ in rows]
    labels = torch.tensor([classes.index(label) for _, label in rows])
    held_out, size = max(len(rows) // 5, 1), options.batch_size
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        options.model, id2label=dict(enumerate(classes))
    )
    model.train()

    def encode(batch: list[str]) -> dict[str, torch.Tensor]:
        # Each new length is planned once, so rounding lengths up saves time.
        return dict(
            tokenizer(
                batch,
                padding=True,
                truncation=True,
                max_length=options.max_length,
                pad_to_multiple_of=8,
                return_tensors="pt",
            )
        )

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5)
    # With the longest texts as the example, a budget that is too small shows before step 1.
    longest = sorted(texts, key=lambda text: len(tokenizer.tokenize(text)))[-size:]
    trainer = overspill.Trainer(
        model,
        encode(longest),
        batch_size=size,
        optimizer=optimizer,
        device=options.device,
        device_memory=options.device_memory,
    )
    print(
        f"{trainer.plan['device_bytes'] / 2**20:.0f} MiB on {trainer.device}, of "
        f"{trainer.plan['in_core_bytes'] / 2**20:.0f} in core"
    )
    for first in range(held_out, len(rows), size):
        inputs = encode(texts[first : first + size])
        loss = trainer.step(inputs, labels[first : first + size])
        print(f"{list(inputs['input_ids'].shape)}: loss {loss:.3f}", flush=True)
    right = trainer.predict(encode(texts[:held_out])).argmax(1) == labels[:held_out]
    print(f"{right.float().mean():.1%} of {held_out} held-out texts are right")
    if options.out:
        trainer.sync()
        model.save_pretrained(options.out)
        tokenizer.save_pretrained(options.out)


if __name__ == "__main__":
    main()
