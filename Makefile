PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# The install compiles nothing, so without kept bytecode each new process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-install lint docs dist benchmarks

demo: .venv/.runtime
	$(BIN)/python examples/demo.py

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 8

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --constraint constraints-oldest.txt --editable ".[test]"
	OMP_NUM_THREADS=1 .venv-oldest/bin/python -m pytest --quiet --numprocesses auto --maxprocesses 8

test-install: dist
	$(BIN)/python scripts/check_install.py

docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

dist: | $(BIN)/python
	$(BIN)/python -m pip install --quiet build
	rm -rf dist
	$(BIN)/python -m build

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmarks: .venv/.benchmarks
	for name in main_job hawkes neural series forecast calendar process_logs scale methods; do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.test .venv/.lint .venv/.docs .venv/.benchmarks: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
