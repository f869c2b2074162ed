"""A small network that learns to tell three spirals apart, with a warm-up and a cosine decay.

It needs only NumPy, and knows nothing of tsq.
"""

import argparse
import itertools
import math
from collections.abc import Iterator

import numpy as np

CLASSES, BATCH = 3, 32


def spirals(count: int) -> tuple[np.ndarray, np.ndarray]:
    chance = np.random.default_rng(count)
    labels, radius = chance.integers(CLASSES, size=count), chance.uniform(0.1, 1, count)
    angle = 9 * radius + labels * 2 * math.pi / CLASSES + chance.normal(0, 0.4, count)
    return 2 * np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1), labels


def forward(layers: list[np.ndarray], inputs: np.ndarray) -> list[np.ndarray]:
    """Return what goes into each layer, and then the classes' probabilities."""
    outputs = [inputs]
    for layer in layers:
        scores = outputs[-1] @ layer[:-1] + layer[-1]
        outputs.append(np.maximum(scores, 0))
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return [*outputs[:-1], odds / odds.sum(axis=1, keepdims=True)]


def gradients(layers: list[np.ndarray], inputs: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    *outputs, probabilities = forward(layers, inputs)
    error, found = (probabilities - np.eye(CLASSES)[labels]) / len(labels), []
    for layer, output in zip(layers[::-1], outputs[::-1], strict=True):
        found.insert(0, np.vstack([output.T @ error, error.sum(axis=0)]))
        error = (error @ layer[:-1].T) * (output > 0)
    return found


def train(
    lr: float, momentum: float, decay: float, width: int, epochs: int = 27, size: int = 1024
) -> Iterator[tuple[float, float]]:
    """Yield the loss and the accuracy on held-out data after each epoch."""
    chance = np.random.default_rng(0)
    (inputs, labels), (val_inputs, val_labels) = spirals(size), spirals(1000)
    shapes = itertools.pairwise([2, width, width, CLASSES])
    layers = [chance.normal(0, math.sqrt(2 / ins), (ins + 1, outs)) for ins, outs in shapes]
    speeds = [np.zeros_like(layer) for layer in layers]
    for epoch in range(epochs):
        for start in range(0, size, BATCH):
            done = (epoch + (start + BATCH) / size) / epochs
            rate = lr * min(done / 0.15, 1) * (1 + math.cos(math.pi * done)) / 2
            batch = chance.integers(size, size=BATCH)
            steps = gradients(layers, inputs[batch], labels[batch])
            for layer, speed, step in zip(layers, speeds, steps, strict=True):
                speed[:] = momentum * speed + step + decay * layer
                layer -= rate * speed
        probabilities = forward(layers, val_inputs)[-1]
        loss = -np.log(probabilities[np.arange(len(val_labels)), val_labels] + 1e-12).mean()
        yield float(loss), float((probabilities.argmax(axis=1) == val_labels).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    defaults = {"lr": 0.01, "momentum": 0.9, "decay": 0.0, "width": 32, "epochs": 27, "size": 32768}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    for epoch, (loss, accuracy) in enumerate(train(**vars(args)), 1):
        print(f"epoch {epoch}/{args.epochs}: val_loss={loss:.4f} val_acc={accuracy:.3f}")
