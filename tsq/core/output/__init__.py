"""Reads a job's output for its errors, its progress and its metrics.

- Errors: `rules` and `cues` hold the patterns, and `errors` applies them line by line. `fatal` and
  `stuck` judge a running job by what it finds, and `root_cause` and `diagnosis` one that has ended.
- Progress: `meters` reads one line, and `progress` follows the whole run.
- Metrics: `figures` reads one line, and `metrics` keeps the last value of each name.
"""
