# Each target sets up what it needs in a virtual environment. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint race

demo: $(VENV)/has-adamas
	$(BIN)/adamas train mnist-sample --epochs 5

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

race: $(VENV)/has-peers
	$(BIN)/python -m benchmarks.race $(ARGS)

$(VENV)/has-adamas: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-adamas
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
