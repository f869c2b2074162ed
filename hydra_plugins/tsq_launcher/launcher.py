"""Every Hydra program imports this, so the work is in `_sweep`, which Hydra passes over."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

# Spelt out, since reading tsq's table would cost every Hydra program an import. A test compares.
OPTIONS = """
gpus vram gpu_type gpu_ids ram slots group preemptible name priority hold at cwd env snapshot after
after_any ready needs max_parallel max_failures retries timeout stall gpu_idle fail_on
fail_fast stop_signal grace max_log tty on_finish notify backend sbatch
""".split()  # noqa: SIM905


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
