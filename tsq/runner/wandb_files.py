"""Writes the files in which a job of `tsq sweep` finds its parameters, as W&B's agent does."""

import json
from collections.abc import Collection

from tsq.attempt.directory import Attempt
from tsq.core.job.record import Task
from tsq.core.sweep.placeholders import WANDB_CONFIG_FILE, WANDB_JSON_FILE, fill
from tsq.core.sweep.words import typed_values


def write(attempt: Attempt, task: Task, keys: Collection[str]) -> dict[str, str]:
    """Write those that these placeholders name, and return the path of each."""
    own = {"tsq.id": str(attempt.job), "tsq.attempt": str(attempt.number)}
    params = {key: fill(value, own) for key, value in task.params.items()}
    config = typed_values(params, (task.template or {}).get("forms", {}))
    paths = {}
    if WANDB_CONFIG_FILE in keys:
        import yaml

        paths[WANDB_CONFIG_FILE] = path = f"{attempt.path}/config.yaml"
        with open(path, "w", encoding="utf-8") as file:
            yaml.safe_dump({name: {"value": value} for name, value in config.items()}, file)
    if WANDB_JSON_FILE in keys:
        paths[WANDB_JSON_FILE] = path = f"{attempt.path}/config.json"
        with open(path, "w", encoding="utf-8") as file:
            json.dump(config, file, default=str)
    return paths
