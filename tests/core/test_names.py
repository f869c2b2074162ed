"""Run under each build of Python, this finds a name that only some builds have."""

import ast
import importlib

from tests.support.harness import ROOT

BUILT_FROM_HEADERS = {
    "_socket",
    "errno",
    "fcntl",
    "mmap",
    "os",
    "resource",
    "select",
    "signal",
    "socket",
    "time",
}


def names_used(tree):
    nodes = list(ast.walk(tree))
    imported = {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    for node in nodes:
        module = getattr(getattr(node, "value", None), "id", None)
        if isinstance(node, ast.Attribute) and module in imported & BUILT_FROM_HEADERS:
            yield module, node.attr


def test_this_python_has_every_system_name_that_tsq_uses():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "tsq").rglob("*.py"))
    used = {name for tree in trees for name in names_used(tree)}
    assert ("os", "fork") in used
    assert [each for each in used if not hasattr(importlib.import_module(each[0]), each[1])] == []
