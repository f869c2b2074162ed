"""Each step adds one to its weight, so the weight shows whether any was lost or repeated."""

import os
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.zeros(())), 0

    def training_step(self, batch):
        time.sleep(0.05)
        self.steps += 1
        print("step", self.global_step)
        self.trainer.should_stop = os.environ["TSQ_ATTEMPT"] == "3" and self.steps >= 3
        return -self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)


model, loader = Model(), torch.utils.data.DataLoader(torch.ones(10_000, 1), num_workers=1)
saver = ModelCheckpoint("runs/baseline", save_last=True, save_on_exception=True)
trainer = lightning.Trainer(callbacks=[saver], max_epochs=3, enable_progress_bar=False)
trainer.fit(model, loader, ckpt_path="last")
print(int(model.weight), "updates are in the weights")
