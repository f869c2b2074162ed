"""A snapshot job sees the queued code, and the work tree's environment stays as it was."""

import subprocess
from pathlib import Path

import pytest

SHOW = "python -c 'import model; print(model.VERSION)'"
BUILD = (
    "[project]\nname = 'model'\nversion = '1'\n[build-system]\nrequires = {}\nbuild-backend = {}"
)


def shell(line):
    return subprocess.check_output(["sh", "-ec", line], text=True)


@pytest.fixture(autouse=True)
def private_cache(tsq, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tsq.directory / "uv"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


def check(tsq, package, line, in_work_tree):
    (package / "__init__.py").write_text("VERSION = 'queued'\ndef main(): print(VERSION)\n")
    tsq.shell(line, "--snapshot", "--hold")
    (package / "__init__.py").write_text("VERSION = 'edited since'\n")
    tsq("release", 1)
    assert tsq.wait(1, timeout=120).state == "succeeded", tsq.log(1)
    assert tsq.log(1).endswith("queued\n")
    assert shell(in_work_tree) == "edited since\n"
    tsq("rm", 1)
    assert shell(in_work_tree) == "edited since\n"


@pytest.mark.parametrize(
    "line", [f"uv run {SHOW}", "uv run model", f".venv/bin/{SHOW}", f"uv sync; uv run {SHOW}"]
)
def test_in_a_uv_project(tsq, line):
    shell("uv init -q --package --name model; uv sync -q")
    check(tsq, Path("src/model"), line, f".venv/bin/{SHOW}")
    assert str(tsq.home) not in shell("cat .venv/bin/model .venv/lib/*/site-packages/model*.pth")


def test_in_a_monorepo_whose_environment_has_another_name(tsq, monkeypatch):
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", ".venv-gpu")
    shell("git init -q; uv init -q --package projects/model; cd projects/model; uv sync -q")
    line = f"cd projects/model; uv run {SHOW}"
    check(tsq, Path("projects/model/src/model"), line, f"projects/model/.venv-gpu/bin/{SHOW}")


def test_a_uv_project_without_an_environment_gets_one_of_its_own(tsq):
    shell("uv init -q --package --name model")
    check(tsq, Path("src/model"), "uv run model", f"uv run -q {SHOW}")


@pytest.mark.parametrize(
    ("package", "requires", "backend", "more"),
    [
        ("model", ["setuptools"], "setuptools.build_meta", "[tool.setuptools]\npackages=['model']"),
        ("src/model", ["setuptools"], "setuptools.build_meta", ""),
        ("src/model", ["hatchling"], "hatchling.build", "[tool.hatch.build]\ndev-mode-exact=true"),
    ],
)
def test_with_an_editable_install_elsewhere(tsq, package, requires, backend, more):
    Path("pyproject.toml").write_text(f"{BUILD.format(requires, repr(backend))}\n{more}")
    env = tsq.directory / "env"
    shell(f"git init -q; mkdir -p {package}; touch {package}/__init__.py; uv venv -q {env}")
    shell(f"uv pip install -q --python {env} editables -e .")
    check(tsq, Path(package), f"cd /; {env}/bin/{SHOW}", f"cd /; {env}/bin/{SHOW}")
