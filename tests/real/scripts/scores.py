"""Trains for a moment with one framework, and saves the scores that the framework itself holds."""

import json
import os
import sys


def make_data():
    import torch

    return torch.randn(64, 4), torch.randint(2, (64,))


def with_lightning(bar="tqdm"):
    import lightning
    import torch
    from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 2)

        def step(self, batch, name):
            loss = torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
            self.log(name, loss, prog_bar=True)
            return loss

        def training_step(self, batch):
            return self.step(batch, "train_loss")

        def validation_step(self, batch):
            self.step(batch, "val/loss")

        def test_step(self, batch):
            self.step(batch, "test_loss")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5)

    loader = torch.utils.data.DataLoader(list(zip(*make_data(), strict=True)), batch_size=8)
    callback = TQDMProgressBar() if bar == "tqdm" else RichProgressBar()
    model, trainer = Model(), lightning.Trainer(max_epochs=3, callbacks=[callback])
    trainer.fit(model, loader, loader)
    scores = {name: float(value) for name, value in trainer.callback_metrics.items()}
    return scores | trainer.test(model, loader)[0]


def with_transformers():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    tokens = torch.arange(4)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1))
    settings = {"logging_steps": 4, "eval_strategy": "epoch", "learning_rate": 0.01}
    args = TrainingArguments("runs", use_cpu=True, save_strategy="no", **settings)
    print(args)
    data = [{"input_ids": tokens, "labels": tokens}] * 64
    trainer = Trainer(model, args, train_dataset=data, eval_dataset=data)
    trainer.train()
    logged = {name: value for each in trainer.state.log_history for name, value in each.items()}
    return {name: logged[name] for name in ("loss", "eval_loss", "train_loss")}


def with_keras(verbose="1"):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    run = model.fit(*make_data(), 8, epochs=3, validation_split=0.25, verbose=int(verbose))
    return {name: values[-1] for name, values in run.history.items()}


def with_tqdm():
    from tqdm import trange

    for step in (bar := trange(200, desc="Training")):
        scores = {"loss": 1 / (step + 1), "acc": step / 300}
        bar.set_postfix(scores)
    return scores


with open("scores.json", "w") as file:
    json.dump(globals()[f"with_{sys.argv[1]}"](*sys.argv[2:]), file)
