"""A loop with its own handler, whose save takes longer than any launcher would wait."""

import os
import signal
import sys
import time

import torch
from torch.utils.data import DataLoader


def train(rank):
    asked = []
    signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
    for step, _ in enumerate(DataLoader(range(10**9), num_workers=2)):
        if step == 3:
            os.write(1, f"training {rank}\n".encode())
        time.sleep(0.05)
        if asked:
            time.sleep(float(os.environ.get("SAVE_SECONDS", 2)))
            torch.save(step, f"rank{rank}.pt")
            os.write(1, f"saved {rank}\n".encode())
            return


if __name__ == "__main__":
    if "spawn" in sys.argv:
        torch.multiprocessing.spawn(train, nprocs=2)
    else:
        train(os.environ.get("RANK", 0))
