"""Runs one batch of a Hydra sweep as calls on the queue."""

import copy
import functools
import logging
import os
import sys
from collections.abc import Mapping, Sequence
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

from tsq.client import calls
from tsq.client.jobs import Job
from tsq.client.queue import Queue
from tsq.core.errors import TsqError
from tsq.core.text import name_jobs

log = logging.getLogger("tsq")


def _run(state: Any, context: HydraContext, function: TaskFunction, config: DictConfig) -> Any:
    """In the job."""
    Singleton.set_state(state)
    setup_globals()
    with open_dict(config):
        config.hydra.job.id = os.environ["TSQ_JOB_ID"]
    ended = run_job(function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    return ended.return_value  # Raises what the function raised, and so fails the job.


def _params(overrides: Sequence[str]) -> dict[str, str]:
    pairs = (each.partition("=") for each in filter_overrides([o.lstrip("+") for o in overrides]))
    return {key.lstrip("~"): "" if key.startswith("~") else value for key, _, value in pairs}


def _job_return(queue: Queue, job: Job, config: DictConfig) -> JobReturn:
    """The job sends back its value alone, so that `Queue.value` gives just that."""
    of_task = copy.deepcopy(config)
    with open_dict(of_task), open_dict(config):
        config.hydra.job.id = str(job.id)
        del of_task["hydra"]
    overrides, name = list(config.hydra.overrides.task), config.hydra.job.name
    ended = JobReturn(overrides, of_task, OmegaConf.masked_copy(config, "hydra"), job.cwd, name)
    try:
        ended.return_value, ended.status = calls.value_of(queue.home, job), JobStatus.COMPLETED
    except Exception as error:
        ended.return_value, ended.status = error, JobStatus.FAILED
    return ended


def _follow(queue: Queue, ids: Sequence[int]) -> dict[int, Job]:
    ended = {}
    try:
        for job in queue.as_completed(ids):
            ended[job.id] = job
            log.info("Job %d %s%s", job.id, job.state, f": {job.reason}" if job.reason else "")
    except KeyboardInterrupt:
        if left := [each for each in ids if each not in ended]:
            queue.kill(left)
            log.info("Cancelled %s", name_jobs(left))
        sys.exit(130)
    if removed := {*ids} - ended.keys():
        raise TsqError(f"{name_jobs(removed)} had been removed before the sweep could read it")
    return ended


def launch(
    context: HydraContext,
    function: TaskFunction,
    config: DictConfig,
    given: Mapping[str, Any],
    job_overrides: Sequence[Sequence[str]],
    first_number: int,
) -> list[JobReturn]:
    setup_globals()
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)
    resolved: Any = OmegaConf.to_container(OmegaConf.create(dict(given)), resolve=True)
    options = calls.check_options(resolved)
    Path(str(config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
    # Composed now, so that editing a config file does not change the jobs that still wait.
    configs = [
        context.config_loader.load_sweep_config(config, list(each)) for each in job_overrides
    ]
    for number, each in enumerate(configs, start=first_number):
        with open_dict(each):
            each.hydra.job.num = number
    queue, name = Queue(), config.hydra.job.name
    run = functools.partial(_run, Singleton.get_state(), context, function)
    members = [
        calls.Call([each], params=_params(overrides))
        for each, overrides in zip(configs, job_overrides, strict=True)
    ]
    ids = calls.submit(queue.home, run, members, options, name=name)
    for number, (job, overrides) in enumerate(zip(ids, job_overrides, strict=True), first_number):
        log.info("\t#%d is job %d : %s", number, job, " ".join(filter_overrides(overrides)))
    ended = _follow(queue, ids)
    return [_job_return(queue, ended[job], each) for job, each in zip(ids, configs, strict=True)]
