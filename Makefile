# Every target sets up what it needs in .venv. To choose the interpreter: make PYTHON=python3.12 demo
PYTHON ?= python3
PYTEST_ARGS ?= -n 3 --dist loadfile

BIN := .venv/bin
PIP := -m pip install -qq --disable-pip-version-check --constraint constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: help install compiled demo test lint format schema bench clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-8s %s\n", $$1, $$2}' Makefile

install: compiled ## Install the command as .venv/bin/reconciler

demo: compiled ## Play a short story on a scratch copy of site-config/
	@$(BIN)/python scripts/demo.py

test: lint compiled ## Run every check and test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: .venv/.installed-dev ## Check style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: .venv/.installed-dev ## Mend what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

schema: .venv/.installed ## Write schema/ from the models
	$(BIN)/python -m reconciler.config.schema schema

bench: compiled .venv-bench/.installed ## Measure speed and memory beside octoDNS
	$(BIN)/python benchmarks/run.py $(BENCH_ARGS)

clean: ## Remove the environments and caches
	rm -rf .venv .venv-bench .tools build dist *.egg-info .hypothesis .*_cache

# An editable install has no bytecode, and where Python may not write any, every start would compile the source.
compiled: .venv/.installed
	@$(BIN)/python -m compileall -q reconciler

%/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	@$(PYTHON) -m venv $*

# pip would build in an environment of its own, which constraints.txt does not reach.
.venv/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	@echo "Installing into .venv" >&2
	@$(BIN)/python $(PIP) setuptools
	@$(BIN)/python $(PIP) --no-build-isolation --editable '.[kueue,postgres]'
	@touch $@

.venv/.installed-dev: .venv/.installed
	@echo "Installing the test tools into .venv" >&2
	@$(BIN)/python $(PIP) --no-build-isolation --editable '.[dev]'
	@touch $@

.venv-bench/.installed: constraints.txt | .venv-bench/bin/pip
	@echo "Installing octoDNS into .venv-bench" >&2
	@.venv-bench/bin/python $(PIP) octodns
	@touch $@
