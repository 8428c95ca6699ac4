# Each target sets up what it needs in a virtual environment. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo quick test lint race gpu-check

demo: $(VENV)/has-adamas
	$(BIN)/adamas train mnist-sample --epochs 5

quick: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m "not slow"
	$(BIN)/python -m pytest tests/keras_backend -m "not slow"

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4
	$(BIN)/python -m pytest -n auto --maxprocesses 2 tests/keras_backend

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

race: $(VENV)/has-peers
	$(BIN)/python -m benchmarks.race $(ARGS)

# On a machine that is offline, install nothing and name a Python that has the packages:
#     make gpu-check USE=python3
# For a card or driver too old for CUDA 13, add CUDA=cuda12. There are no CUDA packages for macOS.
CUDA ?= $(if $(filter Darwin,$(shell uname -s)),,cuda)
gpu-check: $(if $(USE),,$(addprefix $(VENV)/has-,test opencl torch $(CUDA) $(if $(filter cuda,$(CUDA)),vendor)))
	PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(USE),$(BIN)/python) -m benchmarks.gpu_check $(ARGS)

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-adamas: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# This installs an extra, or several at once, as in has-opencl,cuda.
comma = ,
$(VENV)/has-%: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $(addprefix $(VENV)/has-,adamas $(sort $* $(subst $(comma), ,$*)))
