"""What a table shows of a call's arguments and of its value."""

import argparse
import collections
import dataclasses
import enum
import json
import pathlib

import pytest

from tsq.call.plain import as_params, as_result
from tsq.core.output import returned

Scores = collections.namedtuple("Scores", "acc model")
Size = enum.Enum("Size", "BIG")


@dataclasses.dataclass
class Config:
    lr: float
    optimiser: dict


class Hostile(dict):
    def __getitem__(self, key):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "result"),
    [
        (0.5, {"value": 0.5}),
        (None, None),
        (object(), None),
        ((1, 2.0), {"value": {"0": 1, "1": 2.0}}),
        ([1, 2], {"value": [1, 2]}),
        (Scores(0.9, object()), {"acc": 0.9}),
        ({"val": {"acc": 1}, "curve": [0.0] * 1000, 3: b"x"}, {"val": {"acc": 1}}),
        ({"a": 1, "big": 10**400, "odd": Hostile(a=1)}, {"a": 1}),
        ({"a": 1, "rows": [["x" * 200] * 100] * 100}, {"a": 1}),
    ],
)
def test_a_result_holds_the_plain_parts(value, result):
    assert as_result(value) == result
    assert result is None or returned.parse(json.dumps(result).encode()) == result


def test_a_value_that_holds_itself_has_a_result():
    value = {"a": 1}
    value["again"] = value
    assert as_result(value)["again"]["a"] == 1


@pytest.mark.parametrize(
    ("arguments", "params"),
    [
        (
            {"lr": 1e-5, "data": [1], "size": Size.BIG},
            {"lr": "1e-05", "data": "[1]", "size": "BIG"},
        ),
        ({"cfg": Config(1, {"b": None}), "n": 2}, {"n": "2", "lr": "1", "optimiser.b": "None"}),
        ({"cfg": {"lr": 1}, "lr": 2}, {"cfg.lr": "1", "lr": "2"}),
        ({"args": argparse.Namespace(out=pathlib.Path("a\n"))}, {"out": "a\\n"}),
        ({"tsq.id": 1, "": 2}, {}),
    ],
)
def test_params_are_the_plain_arguments(arguments, params):
    assert as_params(arguments) == params


@pytest.mark.parametrize(
    "make",
    [lambda n: [n] * 500, lambda n: {n}, lambda n: [{"a": b"%d" % n}], lambda n: str(n) * 999],
)
def test_arguments_that_cannot_be_shown_still_differ_as_params(make):
    first, again, other = (as_params({"data": make(number)}) for number in (1, 1, 2))
    assert first == again != other
    assert len(first["data"]) < 10
