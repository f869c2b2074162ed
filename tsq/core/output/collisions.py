"""Names the failures of programs that start together and take the same file."""

import re

# Each is a library in the traceback, its error, and what has happened.
_COLLISIONS = [
    (
        b"mlflow",
        r"duplicate column name|table \w+ already exists|no such table: _alembic_tmp",
        "jobs that started together each made MLflow's tables",
    ),
    (
        b"lightning",
        r"dict contains fields not in fieldnames",
        "another job wrote the same metrics.csv",
    ),
]


def explanation(error: str, output: bytes) -> str | None:
    for library, words, what_happened in _COLLISIONS:
        if library in output and re.search(words, error):
            return f"{what_happened}; retry it, and add such jobs with --stagger 10s"
    return None
