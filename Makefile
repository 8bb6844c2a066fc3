# Each target sets up what it needs in .venv. Pass options as in: make ops ARGS="-k conv2d"
PYTHON ?= python3
BIN := .venv/bin
# Many tests wait for a hang or a link, so it takes one more than there are cores to keep those busy.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(len(os.sched_getaffinity(0)) + 1, 12))')

.PHONY: ops test lint docs benchmarks

ops: .venv/installed
	$(BIN)/npuvet ops $(ARGS)

# A fixed sample of the tests, or with ALL=1 every one.
# They start hundreds of processes, and Python may be set to keep no bytecode of its own.
test: .venv/installed-test
	$(BIN)/python -m compileall -q src
	NPUVET_ALL_TESTS=$(ALL) $(BIN)/pytest --numprocesses=$(JOBS) --dist=loadfile $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the manual's tables of ops from the code.
docs: .venv/installed-onnx
	$(BIN)/python -m tools.op_tables

benchmarks: .venv/installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
