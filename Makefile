# Each target sets up the environment that it needs. Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
PYTEST_ARGS ?=

BIN := $(VENV)/bin
TORCH := $(shell grep '^torch==' requirements-dev.txt)
# Test files run side by side, so idle threads must not spin.
TEST_ENV := MPLBACKEND=Agg OMP_WAIT_POLICY=passive
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lint docs test-wheel test-oldest clean

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: $(VENV)/.tools
	$(TEST_ENV) $(BIN)/python -m pytest $(IN_PARALLEL) $(PYTEST_ARGS)

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.tools
	$(BIN)/python -m sphinx --fail-on-warning docs docs/_build/html

# The wheel is built from the sdist, so a file missing from either one fails here.
test-wheel: $(VENV)/.tools
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(BIN)/python -m build --outdir "$$work" . > "$$work/log" || \
		{ cat "$$work/log"; exit 1; }; \
	$(PYTHON) -m venv "$$work/venv"; \
	cp .ci/main_job.py "$$work"; \
	cd "$$work"; \
	venv/bin/pip install --quiet --no-compile $(TORCH) ./*.whl; \
	venv/bin/python -I main_job.py

test-oldest: $(OLDEST)/.tools
	$(TEST_ENV) $(OLDEST)/bin/python -m pytest $(IN_PARALLEL) $(PYTEST_ARGS)

clean:
	rm -rf build dist docs/_build docs/auto_examples docs/generated

$(VENV)/.package: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable ".[examples]"
	touch $@

$(VENV)/.tools: $(VENV)/.package
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@

# Every ">=" in pyproject.toml becomes "==". This needs micromamba, for that Python
# and for a build of that torch without gigabytes of CUDA libraries.
floor = $(shell sed -n 's/.*$(1)>=\([0-9.]*\).*/\1/p' pyproject.toml)

$(OLDEST)/.tools: pyproject.toml requirements-dev.txt
	micromamba create --yes --quiet --prefix $(abspath $(OLDEST)) --channel conda-forge \
		pip python=$(call floor,requires-python = ") pytorch-cpu==$(call floor,torch)
	grep -Eo '[a-z-]+>=[0-9.]+' pyproject.toml | grep -v setuptools | sed 's/>=/==/' \
		> $(OLDEST)/floors.txt
	grep -v '^torch==' requirements-dev.txt > $(OLDEST)/tools.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/floors.txt \
		--requirement $(OLDEST)/tools.txt --editable ".[examples,nwb]"
	touch $@
