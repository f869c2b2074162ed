"""The frameworks and tools themselves, on the CPU. `make test-real` installs them."""

import os
import shutil
from pathlib import Path

import pytest

INSTALLED = Path(os.environ.get("TSQ_TEST_REAL", ".real")).absolute()
SLOW = 240


@pytest.fixture(autouse=True)
def frameworks(tsq, monkeypatch):
    assert (INSTALLED / "frameworks/bin/torchrun").exists(), "run make test-real"
    monkeypatch.setenv("PATH", f"{INSTALLED}/frameworks/bin:{os.environ['PATH']}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    shutil.copytree(Path(__file__).with_name("scripts"), ".", dirs_exist_ok=True)
