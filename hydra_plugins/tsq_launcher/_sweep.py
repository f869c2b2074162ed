"""Runs one batch of a Hydra sweep as calls on the queue."""

import concurrent.futures
import copy
import functools
import itertools
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import (
    JobReturn,
    JobStatus,
    configure_log,
    filter_overrides,
    run_job,
    setup_globals,
)
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from tsq.api import calls
from tsq.api.futures import Future, Watcher
from tsq.api.queue import Queue
from tsq.call.pickling import definitions_in_main
from tsq.core.errors import TsqError
from tsq.core.job.states import UNFINISHED
from tsq.core.text import name_jobs

log = logging.getLogger("tsq")

_INTERRUPTED = 130  # The status that a shell gives for Ctrl-C.


def _run(program: tuple[Any, HydraContext, TaskFunction, object], config: DictConfig) -> Any:
    """Run the task function, in the job. Stored pickles need this name and signature."""
    # The script's definitions only had to be unpickled.
    state, context, function, _definitions = program
    Singleton.set_state(state)
    setup_globals()
    with open_dict(config):
        config.hydra.job.id = os.environ["TSQ_JOB_ID"]
    ended = run_job(function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    return ended.return_value  # Raises what the function raised, and so fails the job.


def _params(overrides: Sequence[str]) -> dict[str, str]:
    """Turn a job's overrides into its parameters, leaving out those of Hydra itself."""
    params = {}
    for override in filter_overrides([each.lstrip("+") for each in overrides]):
        key, _, value = override.partition("=")
        if key.startswith("~"):  # It deletes the key.
            params[key.lstrip("~")] = ""
        else:
            params[key] = re.sub(r"\\(\W)", r"\1", value)  # Without Hydra's escapes.
    return params


def _options(queue: Queue, config: DictConfig) -> dict[str, Any]:
    """Return the tsq options that a job's config gives, once they have been checked."""
    given: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    del given["_target_"]
    return calls.check_options(queue.home, given)


def _job_return(future: Future[Any], config: DictConfig) -> JobReturn:
    """Build what Hydra expects of a finished job.

    The job sends back only its value, so that `Queue.value` gives just that.
    """
    of_task = copy.deepcopy(config)
    with open_dict(of_task), open_dict(config):
        config.hydra.job.id = str(future.job_id)
        del of_task["hydra"]
    ended = JobReturn(
        overrides=list(config.hydra.overrides.task),
        cfg=of_task,
        hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
        working_dir=os.getcwd(),
        task_name=config.hydra.job.name,
    )
    error = future.exception()
    ended.status = JobStatus.FAILED if error else JobStatus.COMPLETED
    ended.return_value = error or future.result()
    return ended


def _submit(
    queue: Queue,
    run: Callable[..., Any],
    configs: list[DictConfig],
    ids: list[int],
    earlier: list[int],
) -> None:
    """Add the jobs as one sweep, or as several if their options differ.

    Their ids go into `ids` at once, so that the caller can cancel them if it is interrupted.
    """
    by_options = itertools.groupby(configs, functools.partial(_options, queue))
    # In a list, so that all the options are checked before any job is added.
    groups = [(options, list(alike)) for options, alike in by_options]
    for options, alike in groups:
        members = [calls.Call([each], params=_params(each.hydra.overrides.task)) for each in alike]
        kin = max([*earlier, *ids], default=None)  # So that one name selects the whole run.
        name = alike[0].hydra.job.name
        ids += calls.submit(queue.home, run, members, options, name=name, kin=kin)
    for job, each in zip(ids, configs, strict=True):
        overrides = " ".join(each.hydra.overrides.task)
        log.info("\t#%d is job %d : %s", each.hydra.job.num, job, overrides)


def _log_ending(future: Any) -> None:
    error = future.exception()
    log.info("Job %d %s", future.job_id, f"failed: {error!r}" if error else "succeeded")


def launch(
    context: HydraContext,
    function: TaskFunction,
    config: DictConfig,
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
    earlier: list[int],
) -> list[JobReturn]:
    """Queue a job for each list of overrides, and wait for all. Ctrl-C cancels them.

    `earlier` has the jobs of this run's earlier batches, and gains those of this one.
    """
    setup_globals()
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)
    Path(str(config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
    # Composed now, so that editing a config file does not change the jobs that still wait.
    configs = [
        context.config_loader.load_sweep_config(config, list(each)) for each in job_overrides
    ]
    for number, each in enumerate(configs, start=first_number):
        with open_dict(each):
            each.hydra.job.num = number
    # A `_target_` may name what the script defines.
    program = Singleton.get_state(), context, function, definitions_in_main()
    queue = Queue(host="")
    ids: list[int] = []
    try:
        _submit(queue, functools.partial(_run, program), configs, ids, earlier)
        earlier += ids
        futures = Watcher(queue).futures_for(ids)
        for future in concurrent.futures.as_completed(futures):
            _log_ending(future)
    except (KeyboardInterrupt, TsqError) as error:
        if left := queue.ids(ids, state=UNFINISHED):
            queue.kill(left)
            log.info("Cancelled %s", name_jobs(left))
        sys.exit(f"tsq: {error}" if isinstance(error, TsqError) else _INTERRUPTED)
    return list(map(_job_return, futures, configs))
