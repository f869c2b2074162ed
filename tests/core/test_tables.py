"""What is spelt out beside a table stays in step with it."""

import ast
import inspect
from pathlib import Path

import pytest

import tsq
from tsq.api.options import CallOptions, Options
from tsq.cli.serving import FOR_OTHER_MACHINES
from tsq.client.methods import METHODS, find_method
from tsq.core import options
from tsq.core.job.record import Task
from tsq.core.options import OPTIONS
from tsq.core.task.building import with_defaults
from tsq.daemon.requests import handlers
from tsq.protocol import verbs

PACKAGE = Path(tsq.__file__).parent
# These decide which jobs an add makes, and where they stand. They are no part of a job's task.
ABOUT_THE_ADD = {"name", "param", "after", "priority", "hold", "at", "shell", "from_file", "once"}
ABOUT_THE_ADD |= {
    "after_any",
    "after_each",
    "needs",
    "params_file",
    "chunk",
    "samples",
    "search_seed",
}


def nodes_of(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def test_every_option_has_a_python_type():
    of_sweeps = inspect.signature(tsq.Queue.sweep).parameters
    assert Options.__annotations__.keys() == OPTIONS.keys() - of_sweeps
    assert [*CallOptions.__annotations__] == options.names_of_options(
        lambda o: o.applies_to("call")
    )
    assert (PACKAGE / "py.typed").exists()


def test_every_other_option_has_a_field_in_the_task():
    assert OPTIONS.keys() - Task._fields == ABOUT_THE_ADD


def test_the_rows_stand_in_the_order_of_their_groups():
    groups = [option.group for option in OPTIONS.values()]
    assert groups == sorted(groups, key=options.GROUPS.index)


@pytest.mark.parametrize(
    ("use", "given", "kept"),
    [
        ("add", {}, {"retries", "stall", "vram", "timeout"}),
        ("run", {}, {"stall", "vram", "timeout"}),
        ("lease", {}, {"vram", "timeout"}),
        ("add", {"gpus": 0}, {"retries", "stall", "timeout", "gpus"}),
        ("add", {"backend": "slurm"}, {"retries", "stall", "timeout", "backend"}),
    ],
)
def test_a_default_counts_only_where_its_row_says_that_it_applies(use, given, kept):
    defaults = {"retries": 2, "stall": 60, "vram": 1 << 30, "timeout": 60}
    assert with_defaults(given, defaults, use).keys() == kept


def test_every_verb_has_a_handler():
    names = {verb.name for verb in vars(verbs).values() if isinstance(verb, verbs.Verb)}
    assert names == handlers._ROUTES.keys()


def test_the_api_calls_every_method_and_only_with_its_own_arguments():
    called = set()
    for path in (*(PACKAGE / "api").glob("*.py"), *(PACKAGE / "cli").rglob("*.py")):
        for call in nodes_of(path, ast.Call):
            words = call.args
            if ast.unparse(call.func) == "partial":
                call.func, *words = call.args
            callers = ("link.call", "link.stream", "submitter.call_with", "followed")
            if ast.unparse(call.func) in callers and isinstance(words[1], ast.Constant):
                called.add(name := words[1].value)
                method = FOR_OTHER_MACHINES.get(name) or find_method(name)
                keywords = {keyword.arg for keyword in call.keywords if keyword.arg}
                assert keywords <= inspect.signature(method).parameters.keys(), name
    assert called - FOR_OTHER_MACHINES.keys() == METHODS.keys()
