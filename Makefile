PYTHON ?= python3
BIN := .venv/bin

REAL ?= $(CURDIR)/.real
PYTEST := pytest --numprocesses 3 --dist loadgroup
# Environments that get tsq-api, and no daemon.
TRAINING := frameworks hydra-1.3 hydra-1.4
# What depends on how Python was built.
PORTABILITY := tests/core $(patsubst %,tests/test_%.py,api calls endings entry_point hooks jobs run top)
# What builds wheels, boots systemd, Slurm or a kernel, fills disks, kills daemons, or waits out real delays.
SLOW := bulk calls canary cgroups chaos changes crashes damage entry_point install machines making_room
SLOW += manual neighbours pipelines releases servers slurm storage_faults systemd top ts
SLOW := $(SLOW:%=tests/test_%.py)

.PHONY: test test-slow test-real test-gpu demo lint bench

test: .venv/has-test
	$(BIN)/$(PYTEST) $(addprefix --ignore=,$(SLOW)) $(ARGS)

test-slow: .venv/has-test
	$(BIN)/$(PYTEST) $(SLOW) $(ARGS)

# Needs root on Debian, Slurm, debootstrap, patchelf and micromamba.
test-real: export TSQ_TEST_REAL = $(REAL)
test-real: export TSQ_SLURM_ROOT = $(REAL)/trixie
test-real: $(patsubst %,$(REAL)/%/made,$(TRAINING) conda python-3.11.0 python-newest trixie)
	for each in $(TRAINING); do $(REAL)/$$each/bin/python -m pip install --quiet ./api || exit; done
	$(REAL)/python-3.11.0/bin/$(PYTEST) $(PORTABILITY)
	$(REAL)/python-newest/bin/$(PYTEST) $(PORTABILITY) tests/test_slurm.py
	$(REAL)/python-newest/bin/$(PYTEST) --numprocesses 2 tests/real

# Needs an NVIDIA GPU that nobody is using.
test-gpu: .venv/has-test
	$(BIN)/pytest tests/test_hardware.py; tested=$$?; $(BIN)/python -m tests.support.assumptions && exit $$tested

demo: .venv/has-tsq
	PATH="$(CURDIR)/$(BIN):$$PATH" bash docs/demo.sh

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --explicit-package-bases tsq hydra_plugins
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

$(REAL)/frameworks/made: tests/real/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

# In another Python than the daemon's.
$(REAL)/hydra-%/made:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge pip python=3.12
	$(@D)/bin/python -m pip install --quiet ipykernel nbclient \
	    'hydra-core~=$*.0$(if $(filter 1.4,$*),rc3)' 'hydra-optuna-sweeper~=$*.0$(if $(filter 1.4,$*),rc3)'
	touch $@

$(REAL)/conda/made:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge conda
	touch $@

$(REAL)/python-%/made: pyproject.toml
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge pip $(subst =newest,,python=$*)
	$(@D)/bin/python -m pip install --quiet --editable '.[test]'
	touch $@

$(REAL)/trixie/made:
	rm -rf $(@D)
	mkdir -p $(@D)
	debootstrap --variant=minbase --include=slurm-wlm trixie $(@D) >/dev/null
	touch $@
