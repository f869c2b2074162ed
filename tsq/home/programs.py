"""How tsq's own processes are started, and told apart from jobs."""

import os
import sys

from tsq.home import paths

# In the environment of every daemon and runner, and of no job. A job that calls tsq can become
# the ancestor of a daemon, which must not be ended or measured along with it.
MARK = "TSQ_SERVICE"
# In the environment of a job's processes, to find them when their runner is dead.
TOKEN = "TSQ_TOKEN"
# The name of every runner's process, by which the probe tells whose job a process is part of.
RUNNER = "tsq-runner"
LAUNCHER = "tsq-launcher"
# The hook helper prints this once its code is loaded, which fails in the middle of an upgrade.
HOOK_BEGAN = "tsq-hook began"

_JOB_VARIABLES = (
    TOKEN,
    "TSQ_JOB_ID",
    "TSQ_ATTEMPT",
    "TSQ_PORT",
    "TSQ_RESULT",
    "TSQ_TRACK",
    "CUDA_VISIBLE_DEVICES",
)


def python_path() -> list[str]:
    """Return the directories that tsq puts first on a job's PYTHONPATH."""
    site = os.path.join(os.path.dirname(os.path.dirname(__file__)), "runner", "site")
    return [site, os.path.join(site, "plugins")]


def command(module: str, *arguments: str) -> list[str]:
    """-E and -P keep the user's PYTHONPATH, or a stray json.py, out of tsq."""
    return [sys.executable, "-E", "-P", "-X", "utf8", "-m", module, *arguments]


def daemon_environment(home: paths.Home) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in _JOB_VARIABLES}
    # The daemon leaves this directory, so relative paths are resolved here.
    return inherited | {
        MARK: "1",
        "TSQ_HOME": home.path,
        "TSQ_CONFIG": paths.settings_path(),
        "TSQ_SITE_CONFIG": paths.site_settings_path(),
        "TSQ_LEASE_DIR": paths.lease_directory(),
    }
