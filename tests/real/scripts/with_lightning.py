import os
import sys
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.steps = torch.nn.Linear(4, 1), 0

    def training_step(self, batch):
        time.sleep(0.05)
        self.steps += 1
        # Lightning broadcasts in its signal handler, and hangs unless its ranks are in step then.
        awaits_signal = self.trainer.world_size > 1 and self.steps == 6
        if awaits_signal:
            self.trainer.strategy.barrier()
        if self.trainer.is_global_zero:
            os.write(1, f"step {self.global_step} on {self.trainer.world_size} ranks\n".encode())
        while awaits_signal and not self.trainer.received_sigterm:
            time.sleep(0.01)
        self.trainer.should_stop = os.environ["TSQ_ATTEMPT"] != "1" and self.steps >= 3
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


model, loader = Model(), torch.utils.data.DataLoader(torch.ones(2000, 4), num_workers=2)
settings = {"accelerator": "cpu", "devices": int(sys.argv[1]), "max_epochs": 4}
settings["enable_progress_bar"] = "bar" in sys.argv
saver = ModelCheckpoint("runs/baseline", save_last=True, save_on_exception=True)
trainer = lightning.Trainer(callbacks=[saver], **settings)
trainer.fit(model, loader, ckpt_path="last")
