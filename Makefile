# Each target sets up the environment that it needs. Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
NEWEST ?= .venv-newest
PYTEST_ARGS ?=

BIN := $(VENV)/bin
TORCH := $(shell grep '^torch==' requirements-dev.txt)
# Test files run side by side, so idle threads must not spin.
TEST_ENV := MPLBACKEND=Agg OMP_WAIT_POLICY=passive
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lint docs test-wheel test-oldest test-newest clean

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

# The environment is made anew each time, since what is newest changes. It has the
# newest Python that torch is built for, unless NEWEST_SPECS asks for other versions,
# as in NEWEST_SPECS=pytorch-cpu=2.14.
test-newest:
	$(call create,$(NEWEST),python pytorch-cpu $(NEWEST_SPECS))
	$(call install,$(NEWEST),--upgrade --upgrade-strategy eager)
	$(TEST_ENV) $(NEWEST)/bin/python -m pytest $(IN_PARALLEL) $(PYTEST_ARGS)

clean:
	rm -rf build dist docs/_build docs/auto_examples docs/generated

$(VENV)/.package: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable ".[examples]"
	touch $@

$(VENV)/.tools: $(VENV)/.package
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@

# The oldest and the newest environments need micromamba, for their Python and for a
# build of torch without gigabytes of CUDA libraries. pip has to keep that build.
create = micromamba create --yes --quiet --prefix $(abspath $(1)) \
	--channel conda-forge pip $(2)

define install
$(1)/bin/python -m pip list --format freeze | grep '^torch==' > $(1)/torch.txt
grep -v '^torch==' requirements-dev.txt > $(1)/tools.txt
$(1)/bin/python -m pip install --quiet --prefer-binary --constraint $(1)/torch.txt \
	$(2) --requirement $(1)/tools.txt --editable ".[examples]"
$(1)/bin/python -c 'import sys, torch; print(sys.version, "torch", torch.__version__)'
endef

FLOORS := $(PYTHON) .ci/floors.py

$(OLDEST)/.tools: pyproject.toml requirements-dev.txt .ci/floors.py
	$(call create,$(OLDEST),$$($(FLOORS) --conda))
	$(FLOORS) > $(OLDEST)/floors.txt
	$(call install,$(OLDEST),--constraint $(OLDEST)/floors.txt)
	touch $@
