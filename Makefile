PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo lint bench

test: .venv/has-test
	$(BIN)/pytest --numprocesses 3 --dist loadgroup $(ARGS)

demo: .venv/has-tsq
	PATH="$(CURDIR)/$(BIN):$$PATH" bash docs/demo.sh

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy tsq
	$(BIN)/lint-imports

bench: .venv/has-tsq
	$(BIN)/python -m benchmarks $(ARGS)

.venv/has-tsq: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: .venv/has-tsq
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
