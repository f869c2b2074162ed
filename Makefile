PYTHON ?= python3
BIN := .venv/bin
# Or each of the thousands of processes that the tests start would compile its modules afresh.
unexport PYTHONDONTWRITEBYTECODE

# A test waits for about a third of its time, so three of them keep two cores busy and no more.
WORKERS ?= 3
PYTEST := pytest --numprocesses $(WORKERS) --dist loadgroup

# What builds wheels, boots systemd, Slurm or a kernel, fills disks, kills daemons, or waits out
# real delays. `make test` has all the rest, but for tests/real.
SLOW := background bulk calls canary cgroups chaos changes chunks crashes damage entry_point formats install machines
SLOW += logout making_room manual mig neighbours people pipelines saving sbatch
SLOW += lost_hosts remote remote_snapshots several_hosts
SLOW += search servers shared_home slurm storage_faults systemd top ts upgrade
SLOW := $(SLOW:%=tests/test_%.py)
QUICK := $(SLOW:%=--ignore=%)

# What depends on Python's version or build: patterns, pickles, imports, signals and terminals,
# and a run of each of tsq's processes.
PORTABILITY := tests/core tests/test_api.py tests/test_calls.py tests/test_run.py \
    tests/test_endings.py::test_each_ending_takes_the_same_steps_in_the_same_order \
    tests/test_endings.py::test_a_slow_pattern_disables_neither_kill_nor_the_time_limit \
    tests/test_endings.py::test_max_log_keeps_both_ends_and_a_follower_keeps_up \
    tests/test_endings.py::test_the_reason_names_what_is_gone_or_was_not_asked_for \
    tests/test_entry_point.py::test_the_hot_paths_import_only_what_they_need \
    tests/test_entry_point.py::test_every_command_is_in_one_group_and_shows_no_python_type \
    tests/test_entry_point.py::test_version_and_help \
    tests/test_hooks.py::test_on_finish_runs_for_every_final_state \
    tests/test_hooks.py::test_secrets_are_masked_in_all_of_a_message \
    tests/test_jobs.py::test_arguments_environment_directory_umask_and_limits_arrive_unchanged \
    tests/test_jobs.py::test_tsq_adds_only_its_own_variables \
    tests/test_jobs.py::test_what_the_daemons_starter_had_does_not_reach_jobs \
    tests/test_jobs.py::test_steering_holds_delays_reorders_and_edits \
    tests/test_snapshots.py::test_the_work_tree_ends_as_it_would_without_a_snapshot \
    tests/test_top.py::test_it_starts_and_quits_on_a_real_terminal

# What `make stress` repeats, and how often.
TESTS ?= $(QUICK)
TIMES ?= 10

# The environments of `make test-real`. Those for training get tsq-api, and no daemon.
REAL ?= $(CURDIR)/.real
TRAINING := frameworks hydra-1.3 hydra-1.4
PYTHONS := python-3.11.0 python-newest
SQLITES := sqlite-3.24 sqlite-3.26
# Compiling every module takes most of an install's time, and the tests import few of them.
PIP_INSTALL := -m pip install --quiet --no-compile

.PHONY: test test-slow stress test-gpu demo bench
.PHONY: test-real test-oldest-python test-newest-python test-frameworks real-environments
.PHONY: lint lint-rules lint-format lint-types lint-imports

test: .venv/has-test
	$(BIN)/$(PYTEST) $(QUICK) $(ARGS)

test-slow: .venv/has-test
	$(BIN)/$(PYTEST) $(SLOW) $(ARGS)

# For example: make stress TESTS=tests/test_jobs.py TIMES=10
stress: .venv/has-test
	$(BIN)/python -m tests.support.stress $(TIMES) $(BIN)/$(PYTEST) --quiet $(TESTS) $(ARGS)

# Needs root on Debian, Slurm, debootstrap, patchelf and micromamba.
test-real: test-oldest-python test-newest-python test-frameworks

test-oldest-python: real-environments
	$(REAL)/python-3.11.0/bin/$(PYTEST) $(PORTABILITY) $(ARGS)

test-newest-python: real-environments
	TSQ_SLURM_ROOT=$(REAL)/trixie \
	    $(REAL)/python-newest/bin/$(PYTEST) tests/test_slurm.py tests/test_sbatch.py $(PORTABILITY) $(ARGS)

test-frameworks: real-environments
	TSQ_SLURM_ROOT=$(REAL)/trixie TSQ_TEST_REAL=$(REAL) \
	    $(REAL)/python-newest/bin/$(PYTEST) tests/real $(ARGS)

# Needs an NVIDIA GPU that nobody is using.
test-gpu: .venv/has-test
	$(BIN)/pytest tests/test_hardware.py; tested=$$?; $(BIN)/python -m tests.support.assumptions && exit $$tested

demo: .venv/has-tsq
	PATH="$(CURDIR)/$(BIN):$$PATH" bash docs/demo.sh

lint: lint-rules lint-format lint-types lint-imports

lint-rules: .venv/has-lint
	$(BIN)/ruff check .

lint-format: .venv/has-lint
	$(BIN)/ruff format --check .

lint-types: .venv/has-test .venv/has-lint
	$(BIN)/mypy --explicit-package-bases tsq hydra_plugins

lint-imports: .venv/has-lint
	$(BIN)/lint-imports

bench: .venv/has-test
	$(BIN)/python -m benchmarks $(ARGS)

.venv/has-tsq: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: .venv/has-tsq
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

# Each is made once, and gets this tree's tsq every time, so that work trees can share them.
real-environments: $(patsubst %,$(REAL)/%/made,$(TRAINING) $(PYTHONS) python-3.8 conda trixie bullseye $(SQLITES))
	for each in $(TRAINING); do $(REAL)/$$each/bin/python $(PIP_INSTALL) ./api || exit; done
	for each in $(PYTHONS); do \
	    $(REAL)/$$each/bin/python $(PIP_INSTALL) --editable '.[test]' || exit; done

# No torchvision goes with this torch, so only Ultralytics sees it.
# The import compiles the modules that most of the tests need.
$(REAL)/frameworks/made: tests/real/requirements.txt tests/real/quick_imports.pth
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	$(@D)/bin/python $(PIP_INSTALL) --no-deps ultralytics ultralytics-thop
	$(@D)/bin/python $(PIP_INSTALL) --no-deps --upgrade --target $(@D)/vision 'torchvision==0.28.*'
	cp tests/real/quick_imports.pth $(@D)/lib/python*/site-packages
	$(@D)/bin/python \
	    -c 'import lightning; from transformers import GPT2LMHeadModel, Trainer'
	touch $@

# In another Python than the daemon's.
$(REAL)/hydra-%/made:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge pip python=3.12
	$(@D)/bin/python $(PIP_INSTALL) ipykernel nbclient \
	    'hydra-core~=$*.0$(if $(filter 1.4,$*),rc3)' 'hydra-optuna-sweeper~=$*.0$(if $(filter 1.4,$*),rc3)'
	touch $@

$(REAL)/conda/made:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge conda
	touch $@

$(REAL)/python-%/made:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge pip $(subst =newest,,python=$*)
	touch $@

$(REAL)/trixie/made:
	rm -rf $(@D)
	mkdir -p $(@D)
	debootstrap --variant=minbase --include=slurm-wlm,runsc trixie $(@D) >/dev/null
	touch $@

# Only its systemd is used.
$(REAL)/bullseye/made:
	rm -rf $(@D)
	mkdir -p $(@D)
	debootstrap --download-only --variant=minbase --include=systemd bullseye $(@D) >/dev/null
	dpkg --extract $(@D)/var/cache/apt/archives/systemd_*.deb $(@D)/systemd
	touch $@

$(REAL)/sqlite-%/made:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge --no-deps sqlite=$*
	touch $@
