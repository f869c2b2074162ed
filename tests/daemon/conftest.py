import logging
import os

import pytest

from tests.daemon.rig import Machine


@pytest.fixture
def machine(tmp_path, monkeypatch, caplog):
    for name in list(os.environ):
        if name.startswith(("TSQ_", "CUDA_", "NOTIFY_SOCKET", "WATCHDOG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TSQ_AUTOSTART", "0")
    monkeypatch.setenv("TSQ_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("TSQ_SITE_CONFIG", str(tmp_path / "site.toml"))
    monkeypatch.chdir(tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        machine = Machine(tmp_path, patch)
        yield machine
        machine.close()
    # The daemon outlives a bug, and only logs it.
    logged = caplog.get_records("setup") + caplog.get_records("call")
    assert [each.getMessage() for each in logged if each.levelno >= logging.WARNING] == []


@pytest.fixture
def queue(machine):
    """A queue on a machine without cards."""
    return machine.new_queue("ann")


@pytest.fixture
def with_cards(machine):
    """Gives the machine so many cards, and returns a queue."""

    def make(count):
        machine.install_cards(count)
        return machine.new_queue("ann")

    return make


@pytest.fixture
def share(machine):
    """Gives the machine so many cards, and returns the queues of two users."""

    def make(cards):
        machine.install_cards(cards)
        return machine.new_queue("ann"), machine.new_queue("bob")

    return make
