# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= build/peers
LOWEST ?= build/lowest
ANEMOI ?= build/anemoi
BENCH_DATA ?= build/bench-data
BIN = $(VENV)/bin
# Compiling every installed module takes most of pip's time, so those in use compile on import.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

QUICK = -m pytest -n auto -m "not heavy and not slow"

.PHONY: demo test test-slow test-heavy test-all test-lowest lint docs wheel bench clean

demo: $(VENV)/.base
	$(BIN)/headrace demo

test: $(VENV)/.test
	$(BIN)/python $(QUICK)

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -n auto -m "slow and not heavy"

test-heavy: $(VENV)/.heavy
	$(BIN)/python -m pytest -n auto -m heavy

test-all: test test-slow test-heavy

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python $(QUICK)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

docs: $(VENV)/.docs
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

wheel: $(VENV)/.base
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT \
	&& $(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir "$$scratch" . \
	&& $(PYTHON) -m venv "$$scratch/venv" && cd "$$scratch" \
	&& venv/bin/python -m pip install --quiet headrace-*.whl \
	&& diff --recursive --exclude __pycache__ "$(CURDIR)/src/headrace" venv/lib/*/site-packages/headrace \
	&& HEADRACE_CACHE="$$scratch/cache" venv/bin/headrace demo

# The peers need their own environment. BENCH="weather mri" runs only those modules.
bench: export PATH := $(CURDIR)/build/rclone/bin:$(PATH)
bench: export ANEMOI_PYTHON := $(ANEMOI)/bin/python
bench: $(PEERS)/.installed $(ANEMOI)/.installed
	-.ci/install-rclone
	$(PEERS)/bin/python -m benchmarks --data $(BENCH_DATA) $(BENCH)

clean:
	rm -rf $(VENV) build headrace-demo

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) --editable ".[test]"
	touch $@

$(VENV)/.heavy: $(VENV)/.test tests/requirements-heavy.txt
	$(INSTALL) --requirement tests/requirements-heavy.txt
	touch $@

$(VENV)/.lint: $(VENV)/.test
	$(INSTALL) --editable ".[lint]"
	touch $@

# mkdocstrings formats signatures with ruff, which it looks for on the PATH.
$(VENV)/.docs: $(VENV)/.lint
	$(INSTALL) --editable ".[docs]"
	touch $@

# Each "name>=version" of pyproject.toml becomes the constraint "name==version".
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '"[][A-Za-z0-9_-]+>=[0-9.]+"' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[test]"
	touch $@

$(PEERS)/.installed: pyproject.toml $(wildcard benchmarks/peers/*.txt)
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --editable ".[test]" -r benchmarks/peers/requirements.txt
	$(PEERS)/bin/pip install --quiet --no-deps -r benchmarks/peers/requirements-no-deps.txt
	touch $@

# anemoi-datasets pins zarr 2, which no other environment here can have.
$(ANEMOI)/.installed: benchmarks/peers/requirements-anemoi.txt
	$(PYTHON) -m venv $(ANEMOI)
	$(ANEMOI)/bin/pip install --quiet -r $<
	touch $@
