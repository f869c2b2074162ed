import os
import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

is_last_attempt = int(os.environ["TSQ_ATTEMPT"]) > int(os.environ.get("SLOW_SAVE_IN", 1))


class Report(TrainerCallback):
    steps = 0

    def on_step_begin(self, args, state, control, **_):
        time.sleep(0.05)
        self.steps += 1
        if state.is_world_process_zero:
            os.write(1, f"step {state.global_step} on {args.world_size} ranks\n".encode())
        control.should_training_stop |= is_last_attempt and self.steps >= 3


def save_slowly(folder):
    with open(f"{folder}/optimizer.pt", "wb"):
        os.write(1, b"saving\n")
        time.sleep(600)


tokens = torch.ones(4, dtype=torch.long)
model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1))
settings = {"use_cpu": True, "dataloader_num_workers": 2, "disable_tqdm": True}
args = TrainingArguments("runs/baseline", enable_jit_checkpoint=True, **settings)
data = [{"input_ids": tokens, "labels": tokens}] * 10**5
trainer = Trainer(model, args, train_dataset=data, callbacks=[Report()])
if os.environ.get("SLOW_SAVE_IN") == os.environ["TSQ_ATTEMPT"]:
    trainer._save_optimizer_and_scheduler = save_slowly
states = Path(args.output_dir).glob("checkpoint-*/trainer_state.json")  # It is written last.
whole = [s.parent for s in states if not s.with_name("checkpoint-is-incomplete.txt").exists()]
last = max(whole, key=lambda folder: int(folder.name.split("-")[1]), default=None)
trainer.train(resume_from_checkpoint=last and str(last))
