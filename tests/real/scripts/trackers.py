"""Logs to one tracker as its users do, and prints no figure.

Each job has its own number, from which its figures follow, so a neighbour's curve would show.
"""

import os
import sys
import time

EPOCHS = 4
NUMBER = int(os.environ.get("NUMBER", "1"))


def accuracy(epoch):
    """The best is that of epoch 2."""
    return round(NUMBER / 10 - abs(epoch - 2) / 100, 2)


def with_tensorboard():
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("runs") as writer:
        for epoch in range(EPOCHS):
            writer.add_scalar("val/acc", accuracy(epoch), epoch, new_style=epoch % 2)
            writer.add_histogram("weights", torch.arange(9), epoch)
            writer.add_text("note", "0.5", epoch)


def with_tensorboardx():
    from tensorboardX import SummaryWriter

    with SummaryWriter() as writer:
        for epoch in range(EPOCHS):
            writer.add_scalar("val/acc", accuracy(epoch), epoch)


def with_wandb():
    import wandb

    with wandb.init(mode="offline", config={"width": 8}) as run:
        for epoch in range(EPOCHS):
            table = wandb.Table(columns=["word"], data=[["cat"]])
            run.log({"val/acc": accuracy(epoch), "words": table, "note": "0.5"})
        run.summary["test/acc"] = NUMBER


def with_mlflow(store="database"):
    if store == "files":
        os.environ.update(MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_TRACKING_URI="mlruns")
    else:
        os.environ["MLFLOW_TRACKING_URI"] = "sqlite:///mlflow.db"
    import mlflow

    with mlflow.start_run():
        for epoch in range(EPOCHS):
            mlflow.log_metric("val/acc", accuracy(epoch), step=epoch)


def with_lightning(logger="csv", pause="0"):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            time.sleep(float(pause))
            self.log("train/loss", 1 / (self.global_step + 1))
            return self.layer(batch).sum()

        def validation_step(self, batch):
            self.log("val/acc", accuracy(self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    loader = torch.utils.data.DataLoader(torch.ones(5, 1))
    lightning.Trainer(
        max_epochs=EPOCHS,
        logger=CSVLogger(".", flush_logs_every_n_steps=1)
        if logger == "csv"
        else TensorBoardLogger("."),
        callbacks=[ModelCheckpoint(monitor="val/acc", mode="max")],
        log_every_n_steps=1,
        enable_progress_bar=False,
    ).fit(Model(), loader, loader)


def with_keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    import numpy

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    add_accuracy = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update({"val/acc": accuracy(epoch)})
    )
    callbacks = [add_accuracy, keras.callbacks.CSVLogger("training.log")]
    model.fit(numpy.ones((4, 1)), numpy.ones(4), epochs=EPOCHS, callbacks=callbacks, verbose=0)
    model.save("model.keras")


def with_transformers():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    from transformers.trainer_callback import PrinterCallback

    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1))
    each_epoch = dict.fromkeys(["eval_strategy", "save_strategy", "logging_strategy"], "epoch")
    settings = {"num_train_epochs": EPOCHS, "save_total_limit": 2, "disable_tqdm": True}
    epochs = iter(range(EPOCHS))
    data = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 16
    trainer = Trainer(
        model,
        TrainingArguments(f"out-{NUMBER}", use_cpu=True, **each_epoch, **settings),
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=lambda _: {"acc": accuracy(next(epochs))},
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def with_ultralytics():
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=os.path.abspath(".config"))
    import torch
    from PIL import Image

    # No torchvision goes with the CPU build of torch, so it is kept from the other frameworks.
    sys.path.append(f"{sys.prefix}/vision")
    operators = torch.library.Library("torchvision", "FRAGMENT")
    for name in ("nms", "qnms"):
        operators.define(f"{name}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    from ultralytics import YOLO

    for split in ("train", "val"):
        for colour in ("red", "blue"):
            os.makedirs(f"data/{split}/{colour}")
            for number in range(4):
                Image.new("RGB", (32, 32), colour).save(f"data/{split}/{colour}/{number}.png")
    settings = {"imgsz": 32, "workers": 0, "plots": False, "project": os.path.abspath("yolo")}
    YOLO("yolo11n-cls.yaml").train(data=os.path.abspath("data"), epochs=EPOCHS, **settings)


def with_torch_save():
    import torch
    from safetensors.torch import save_file

    save_file({"number": torch.tensor([NUMBER])}, f"weights-{NUMBER}.safetensors")
    torch.save({"number": NUMBER}, f"model-{NUMBER}.pt")


globals()[f"with_{sys.argv[1]}"](*sys.argv[2:])
