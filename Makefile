PYTHON ?= python3
BIN := .venv/bin

# CuPy has a wheel for each CUDA version. The driver's banner gives the newest that it runs.
CUDA = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
GPU_EXTRA = $(if $(CUDA),$(shell [ $(CUDA) -ge 13 ] && echo ,cuda13 || { [ $(CUDA) -eq 12 ] && echo ,cuda12; }))

.PHONY: setup demo test test-ui test-install lint bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev$(GPU_EXTRA)]"
	touch $@

demo: setup
	$(BIN)/playmill demo

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-ui: setup
	$(BIN)/pytest -m ui

test-install: setup
	$(BIN)/pytest -m install

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.build
