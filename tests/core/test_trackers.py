"""The readers of trackers' files, with files that are cut or damaged. tests/real has whole ones."""

import math
import struct
import zlib
from pathlib import Path

import pytest

from tsq.core.curves.collection import Collection
from tsq.core.curves.curve import Source
from tsq.core.shell.redirections import redirections_in
from tsq.core.trackers import schema
from tsq.core.trackers.base import Damaged, OfAnotherKind
from tsq.core.trackers.tables import CsvReader
from tsq.core.trackers.tensorboard import EventReader
from tsq.core.trackers.wandb import RunReader

# TensorFlow 2.22 wrote it: `f1` at three steps, each with a text.
EVENTS = (Path(__file__).parents[1] / "fixtures/trackers/tensorflow.tfevents").read_bytes()
BLOCK = 32768


def read(kind, content, piece=1 << 20, is_whole=True):
    reader = kind(collection := Collection(), Source("csv", "/runs/metrics.csv"))
    for start in range(0, len(content), piece):
        reader.read(content[start : start + piece], now=1)
    reader.finish(is_whole)
    return {
        key.name: dict(zip(curve.shown_steps(), curve.values, strict=True))
        for key, curve in collection.curves.items()
    }


def run_file(*records):
    content = b":W&B\xe1\xbe\x00"
    for kind, items in records:
        record = {kind: {"items": [{"key": key, "json": text} for key, text in items.items()]}}
        data, is_first = schema.message("Record")(**record).SerializeToString(), True
        while data:
            room = BLOCK - len(content) % BLOCK - 7
            chunk, data = data[:room], data[room:]
            part = bytes([(2 if data else 1) if is_first else (3 if data else 4)])
            content += struct.pack("<IH", zlib.crc32(part + chunk), len(chunk)) + part + chunk
            is_first = False
    return content


@pytest.mark.parametrize("piece", [1, 13, 9999])
def test_events_give_their_scalars_as_they_were_logged(piece):
    assert read(EventReader, EVENTS, piece) == {"f1": {0: 0, 1: 0.1, 2: 0.2}}


def test_events_that_are_cut_anywhere_give_no_wrong_point():
    whole = read(EventReader, EVENTS)["f1"].items()
    for size in range(len(EVENTS)):
        assert read(EventReader, EVENTS[:size]).get("f1", {}).items() <= whole


def test_any_changed_byte_of_an_event_is_noticed():
    for place in range(len(EVENTS)):
        with pytest.raises(Damaged):
            read(EventReader, EVENTS[:place] + bytes([EVENTS[place] ^ 1]) + EVENTS[place + 1 :])


@pytest.mark.parametrize("piece", [5, 1000, 1 << 20])
def test_a_run_file_gives_its_history_and_what_only_its_summary_has(piece):
    content = run_file(
        ("summary", {"acc": "0.5"}),
        ("history", {"_step": "0", "acc": "0.5", "note": '"' + "1" * 3 * BLOCK + '"'}),
        ("history", {"_step": "1", "acc": "Infinity"}),
        ("summary", {"test_acc": "0.7", "_runtime": "9"}),
    )
    assert read(RunReader, content, piece) == {"acc": {0: 0.5, 1: math.inf}, "test_acc": {1: 0.7}}


@pytest.mark.parametrize(
    "content",
    [
        b"acc,epoch,step\n0.5,,4\n,,6\n0.75,,9\n",
        b"\xef\xbb\xbfstep;acc\r\n4;0.5\r\n6;NA\r\n9;0.75",
        b"   epoch,   acc\n       4,   0.5\n   epoch,   acc\n       9,  0.75\n",
    ],
)
def test_a_table_gives_the_cells_that_hold_numbers(content):
    assert read(CsvReader, content, piece=3) == {"acc": {4: 0.5, 9: 0.75}}


def test_a_row_that_was_cut_off_is_left_out_and_a_ragged_one_is_refused():
    assert read(CsvReader, b"step,acc\n1,0.5\n2,0.7", is_whole=False) == {"acc": {1: 0.5}}
    with pytest.raises(Damaged):
        read(CsvReader, b"step,acc\n1,0.5,9\n")
    with pytest.raises(OfAnotherKind):
        read(CsvReader, b"image,label\n1,0\n")


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("a > log 2>&1", [("/w/log", False)]),
        ('D=out; cd runs && a >> "$D/$NAME.log"', [("/w/runs/out/x.log", True)]),
        ("a > log-$(date +%s); echo 'lr: 1' > config.yaml", []),
    ],
)
def test_redirections_are_followed_as_far_as_the_text_tells(line, found):
    assert list(redirections_in(line, "/w", {"NAME": "x"})) == found


def test_a_column_that_names_its_row_is_part_of_the_name():
    by_split = read(CsvReader, b"epoch,split,acc\n1,train,0.9\n1,val,0.7\n")
    by_metric = read(CsvReader, b"step,metric,value\n1,train_acc,0.9\n1,val_acc,0.7\n")
    assert by_split == by_metric == {"train_acc": {1: 0.9}, "val_acc": {1: 0.7}}


def test_a_table_of_results_is_no_curve():
    with pytest.raises(OfAnotherKind):
        CsvReader(Collection(), Source("csv", "/all.csv")).read(b"lr,epoch,acc\n0.1,9,0.5\n", 0)
