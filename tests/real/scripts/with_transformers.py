import os
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Report(TrainerCallback):
    steps = 0

    def on_step_begin(self, args, state, control, **_):
        time.sleep(0.05)
        self.steps += 1
        if state.is_world_process_zero:
            os.write(1, f"step {state.global_step} on {args.world_size} ranks\n".encode())
        control.should_training_stop |= os.environ["TSQ_ATTEMPT"] != "1" and self.steps >= 3


tokens = torch.ones(4, dtype=torch.long)
model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1))
settings = {"use_cpu": True, "dataloader_num_workers": 2, "disable_tqdm": True}
args = TrainingArguments("runs/baseline", enable_jit_checkpoint=True, **settings)
data = [{"input_ids": tokens, "labels": tokens}] * 10**5
trainer = Trainer(model, args, train_dataset=data, callbacks=[Report()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))
