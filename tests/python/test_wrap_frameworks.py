"""A wrapped model trains under the loops that libraries provide."""

import pytest
import torch
import torch.nn.functional as F
from loops import check_loop, encoder, images

pytestmark = pytest.mark.filterwarnings("error:the batch cannot be cut")


def test_lightning(tmp_path):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return F.cross_entropy(self.model(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, 0.9)

    def loop(wrap):
        data = torch.utils.data.TensorDataset(images(17), torch.randint(4, (17,)))
        loader = torch.utils.data.DataLoader(data, 7)
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=2,
            gradient_clip_val=0.5,
            logger=False,
            enable_progress_bar=False,
            default_root_dir=tmp_path,
        )
        trainer.fit(Task(wrap(encoder())), loader, loader)
        saved = torch.load(trainer.checkpoint_callback.best_model_path)
        return saved["state_dict"], trainer.callback_metrics["loss"]

    check_loop(loop)


def test_transformers(tmp_path):
    import transformers

    config = transformers.BertConfig(
        vocab_size=20,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=7,
        num_train_epochs=1,
        optim="sgd",
        learning_rate=0.1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )

    def loop(wrap):
        model = wrap(transformers.BertForSequenceClassification(config))
        data = [
            {
                "input_ids": torch.randint(20, (6,)),
                "attention_mask": (torch.arange(6) < 3 + row % 4).long(),
                "labels": row % 2,
                "unread": "text",
            }
            for row in range(17)
        ]
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        trainer.save_model(tmp_path / "saved")
        saved = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")
        return saved.state_dict(), torch.from_numpy(trainer.predict(data).predictions)

    check_loop(loop)
