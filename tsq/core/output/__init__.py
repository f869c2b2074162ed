"""Reads a job's output for its errors and its progress.

- Errors: `rules` and `cues` hold the patterns, and `errors` applies them line by line. `fatal` and
  `stuck` judge a running job by what it finds, and `root_cause` and `diagnosis` one that has ended.
- Progress: `meters` reads one line, and `progress` follows the whole run.
"""
