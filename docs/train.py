"""The guide's training script: a linear classifier on noisy data, which soon overfits.

It needs only Python, and knows nothing of tsq.
"""

import argparse
import math
import pickle
import random
from pathlib import Path

FEATURES = 100


def examples(count: int, chance: random.Random) -> list[tuple[list[float], float]]:
    """Only the first four features bear on the label."""
    rows = [[chance.gauss(0, 2.5 if n < 4 else 1) for n in range(FEATURES)] for _ in range(count)]
    return [(row, math.copysign(1, sum(row[:4]) + chance.gauss(0, 1))) for row in rows]


def predict(weights: list[float], row: list[float]) -> float:
    return math.fsum(weight * value for weight, value in zip(weights, row, strict=True))


def accuracy(weights: list[float], data: list[tuple[list[float], float]]) -> float:
    return sum(predict(weights, row) * label > 0 for row, label in data) / len(data)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--out", type=Path)
args = parser.parse_args()

train, val, test = (examples(count, random.Random(count)) for count in (120, 400, 500))
order, best = random.Random(args.seed), 0.0
weights = [order.gauss(0, 0.03) for _ in range(FEATURES)]
for epoch in range(1, 21):
    loss = 0.0
    for row, label in order.sample(train, len(train)):
        error = predict(weights, row) - label
        weights = [w - args.lr * error * value for w, value in zip(weights, row, strict=True)]
        loss += error * error / len(train)
    if not loss < 1e6:
        raise ValueError("the loss has diverged")
    val_acc, test_acc = accuracy(weights, val), accuracy(weights, test)
    print(f"epoch {epoch}: loss={loss:.4f} val_acc={val_acc:.4f} test_acc={test_acc:.4f}")
    if args.out and val_acc > best:
        best = val_acc
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "best.pt").write_bytes(pickle.dumps(weights))
