# Each target sets up what it needs in .venv. Pass options as in: make ops ARGS="-k conv2d"
PYTHON ?= python3
BIN := .venv/bin

.PHONY: ops test lint benchmarks

ops: .venv/installed
	$(BIN)/npuvet ops $(ARGS)

# The tests start hundreds of processes, and Python may be set to keep no bytecode of its own.
# Many wait for a hang or a link, so three at a time keep two cores busy.
test: .venv/installed-test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses=3 --dist=loadfile $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
