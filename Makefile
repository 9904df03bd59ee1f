PYTHON ?= python3
DEVICE ?= cuda
REPORT ?= build/gpu-check.txt
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile
# pip compiles nothing here, so Python must be free to cache what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs football gpu-check

demo: .venv/installed
	$(BIN)/entity-marl demo

test: .venv/installed-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

football: .venv/installed
	scripts/install-football.sh $(BIN)/python

# It installs nothing, so that it works offline. PYTHON must have the packages.
gpu-check:
	$(PYTHON) scripts/gpu-check.py $(DEVICE) $(REPORT)

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --no-compile -c constraints.txt -e '.[dev]'
	touch $@

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -c constraints.txt -e .
	touch $@
