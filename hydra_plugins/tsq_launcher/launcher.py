"""Registers the launcher with Hydra.

Every Hydra program imports this module. So the work is in `_sweep`, which Hydra passes over because
of its underscore.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from tsq.api.options import CallOptions

# Not `once`: each sweep's configs name a directory of their own, so no two calls are ever equal.
OPTIONS = [name for name in CallOptions.__annotations__ if name != "once"]


class TsqLauncher(Launcher):
    """Runs each job of a Hydra sweep as a job on the queue."""

    def __init__(self, **options: Any) -> None:
        """Ignore the options. Each job's are read from its own config, to which they may refer."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._context = hydra_context
        self._function = task_function
        self._config = config
        self._jobs: list[int] = []

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from hydra_plugins.tsq_launcher._sweep import launch

        return launch(
            self._context, self._function, self._config, job_overrides, initial_job_idx, self._jobs
        )


ConfigStore.instance().store(
    group="hydra/launcher",
    name="tsq",
    node={"_target_": f"{__name__}.TsqLauncher", **dict.fromkeys(OPTIONS), "env": {}},
    provider="tsq",
)
