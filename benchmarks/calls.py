"""Short PyTorch calls, as jobs and in a process pool. It yields a label, a result and a target.

`TORCH_PYTHON` names a Python that has torch and tsq-api. Without it, nothing is measured.
"""

import os
from statistics import median

from benchmarks.queues import Tsq

_PROGRAM = """
import concurrent.futures, sys

def score(seed):
    import torch
    torch.manual_seed(seed)
    return (torch.randn(64, 64) @ torch.randn(64, 64)).sum().item()

if __name__ == "__main__":
    if sys.argv[1] == "tsq":
        import tsq
        pool = tsq.Executor()
    else:
        pool = concurrent.futures.ProcessPoolExecutor(2)
    with pool:
        assert len(set(pool.map(score, range(40), chunksize=20))) == 40
"""


def chunks(scale):
    if not (python := os.environ.get("TORCH_PYTHON")):
        return
    with Tsq() as queue:
        (queue.directory / "score.py").write_text(_PROGRAM)
        pairs = [
            [queue.run(python, "score.py", pool) for pool in ("tsq", "processes")]
            for _ in range(scale(7))
        ]
    ours, theirs = map(median, zip(*pairs, strict=True))
    result = f"{ours:.1f} s, {ours / theirs:.2f} x a `ProcessPoolExecutor`"
    yield "40 short PyTorch calls, in chunks of 20", result, "1.3 x"
