"""Every Hydra program imports this, so the work is in `_sweep`, which Hydra passes over."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from tsq.core.options import names_of_options

# Not `once`: each sweep's configs name a directory of their own, so no two calls are ever equal.
OPTIONS = names_of_options(lambda option: option.applies_to("call") and option.name != "once")


class TsqLauncher(Launcher):
    def __init__(self, **options: Any) -> None:
        """The options are read from each job's own config, whose values they may refer to."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._program = hydra_context, task_function, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from hydra_plugins.tsq_launcher._sweep import launch

        return launch(*self._program, job_overrides, initial_job_idx)


ConfigStore.instance().store(
    group="hydra/launcher",
    name="tsq",
    node={"_target_": f"{__name__}.TsqLauncher", **dict.fromkeys(OPTIONS), "env": {}},
    provider="tsq",
)
