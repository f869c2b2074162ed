"""Makes sbatch's options from a task and the settings."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tsq.core.errors import TsqError, UsageError
from tsq.core.job.record import Task
from tsq.core.slurm.translation import minutes_asked_for
from tsq.core.units import MIB

_GRES = "--gres="
# With any of these, Slurm works out the number of tasks. sbatch accepts any unique prefix.
_SHAPE_THE_TASKS = ("--nod", "--ntasks")
# A card with a type, as in the `gpu:a100:4(S:0-1)` that sinfo prints.
_TYPED_GPU = re.compile(r"(?:^|[\s,])gpu:([^:\s,(]+):\d")


class _Gpus(NamedTuple):
    """The cards that one item of `--gres` asks for."""

    type: str
    number: int

    @classmethod
    def of(cls, item: str) -> "_Gpus":
        """Read `gpu`, `gpu:2`, `gpu:a100` or `gpu:a100:2`."""
        parts = item.split(":")[1:]
        number = int(parts.pop()) if parts and parts[-1].isdecimal() else 1
        return cls(":".join(parts), number)

    def __str__(self) -> str:
        return ":".join(filter(None, ["gpu", self.type, str(self.number)]))


def _gres_in(options: Iterable[str]) -> dict[str, list[str]]:
    """Return the items of every `--gres`, by their resource. A later option's replace earlier."""
    found: dict[str, list[str]] = {}
    for option in options:
        if option.startswith(_GRES):
            of_option: dict[str, list[str]] = {}
            for item in filter(None, option.removeprefix(_GRES).split(",")):
                of_option.setdefault(item.partition(":")[0], []).append(item)
            found = of_option if "none" in of_option else found | of_option
    return found


def _merged_gres(task: Task, site_options: Sequence[str], gpu_type: str) -> list[str]:
    """Return one list of all that is asked for, since sbatch heeds only the last `--gres`."""
    gres = _gres_in([*site_options, *(task.sbatch or ())])
    if not task.gpus:
        items = [item for items in gres.values() for item in items]
        return [item for item in items if item != "none"] or items
    gres.pop("none", None)
    asked = [_Gpus.of(item) for item in gres.get("gpu", ())]
    is_typed = "gpu" in _gres_in(task.sbatch or ())  # The settings' is only a default.
    if is_typed and sum(each.number for each in asked) != task.gpus:
        raise UsageError(f"-G {task.gpus} and --gres={','.join(gres['gpu'])} differ in number")
    if is_typed and gpu_type and any(each.type not in ("", gpu_type) for each in asked):
        raise UsageError(f"--gpu-type and --gres={','.join(gres['gpu'])} differ in type")
    if gpu_type or not is_typed:
        gres["gpu"] = [str(_Gpus(gpu_type or (asked[0].type if asked else ""), task.gpus))]
    return [item for items in gres.values() for item in items]


def sbatch_options(task: Task, site_options: Sequence[str], gpu_type: str = "") -> list[str]:
    """Return sbatch's options for a task. Its own `--sbatch` come last, and so override others.

    `gpu_type` is the site's label for the task's `--gpu-type`.
    """
    given = [*site_options, *(task.sbatch or ())]
    is_shaped = any(option.startswith(_SHAPE_THE_TASKS) for option in given)
    options = [] if is_shaped else ["--nodes=1", "--ntasks=1"]
    options += site_options
    if task.slots:
        options.append(f"--cpus-per-task={task.slots}")
    if task.ram:
        options.append(f"--mem={math.ceil(task.ram / MIB)}M")
    if task.timeout:
        options.append(f"--time={minutes_asked_for(task)}")
    options += task.sbatch or ()
    options = [option for option in options if not option.startswith(_GRES)]
    if gres := _merged_gres(task, site_options, gpu_type):
        options.append(_GRES + ",".join(gres))
    return options


def _simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _in_its_partitions(sinfo_gres: str, options: Sequence[str]) -> str:
    chosen = [each.partition("=")[2] for each in options if each.startswith("--partition=")]
    if not chosen:
        return sinfo_gres
    partitions = chosen[-1].split(",")
    lines = [line for line in sinfo_gres.splitlines() if line.split(" ")[0] in partitions]
    return "\n".join(lines) or sinfo_gres


def sites_gpu_type(wanted: str, sinfo_gres: str, options: Sequence[str] = ()) -> str:
    """Return the site's label for a `--gpu-type`, such as `nvidia_a100` for `A100`.

    `sinfo_gres` is what sinfo has printed: a partition and its nodes' resources on each line.
    `options` are the job's for sbatch.
    """
    labels = sorted(set(_TYPED_GPU.findall(_in_its_partitions(sinfo_gres, options))))
    if wanted in labels:
        return wanted
    equal = [label for label in labels if _simplified(label) == _simplified(wanted)]
    matches = equal or [label for label in labels if _simplified(wanted) in _simplified(label)]
    if len(matches) == 1:
        return str(matches[0])
    if matches:
        raise TsqError(f"--gpu-type {wanted} could be any of {', '.join(matches)}; name one")
    known = f"it has {', '.join(labels)}" if labels else "its GPUs have no types"
    raise TsqError(f"--gpu-type {wanted} matches no GPU that the job could get; {known}")
