PYTHON ?= python3
LEROBOT_PYTHON ?= python3.12
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
# Python then compiles only the modules that are used, once each.
unexport PYTHONDONTWRITEBYTECODE

# CuPy has a wheel for each CUDA version. The driver's banner gives the newest that it runs.
CUDA = $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA (UMD )?Version: *([0-9]+).*/\2/p' | head -n 1)
# CUDA 13 cannot compile for a compute capability under 7.5.
OLD_CARD = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([0-6]\.|7\.[0-4])')
GPU_EXTRA = $(shell if [ 0$(CUDA) -ge 13 ] && [ -z "$(OLD_CARD)" ]; then echo ,cuda13; elif [ 0$(CUDA) -ge 12 ]; then echo ,cuda12; fi)

.PHONY: dataset setup demo docs docs-serve test test-lowest test-slow test-graph test-ui test-install test-crashes test-cluster test-s3 test-desktop test-lerobot stress fuzz test-examples lint bench bench-gpu

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable ".[dev,dask,s3,zarr$(GPU_EXTRA)]"
	touch $@

# Too large for every user to wait for.
.venv/torch: .venv/installed
	$(PIP_INSTALL) torch
	touch $@

.venv/transformers: .venv/torch
	$(PIP_INSTALL) transformers
	touch $@

.venv/mkdocs: .venv/installed
	$(PIP_INSTALL) mkdocs mkdocs-material mkdocstrings-python
	touch $@

# Builds the manual in site/. A dead link or anchor fails it.
docs: .venv/mkdocs
	$(BIN)/mkdocs build --strict

docs-serve: .venv/mkdocs
	$(BIN)/mkdocs serve --dev-addr 127.0.0.1:8000

# A user needs none of the development tools.
$(BIN)/playmill:
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable .

dataset: $(BIN)/playmill
	test -e playmill.toml || $(BIN)/playmill init $(if $(CAPTURES),--captures "$(CAPTURES)")
	$(BIN)/playmill run $(if $(CAPTURES),--captures "$(CAPTURES)")

demo: $(BIN)/playmill
	$(BIN)/playmill demo

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# The oldest release of each dependency that pyproject.toml allows, and the newest that fits of everything else.
.venv-lowest/installed: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct --no-deps pyproject.toml \
		--extra dask --extra s3 --extra zarr --output-file .venv-lowest/lowest.txt
	$(BIN)/uv pip install --quiet --python .venv-lowest --constraint .venv-lowest/lowest.txt --editable ".[dev,dask,s3,zarr]"
	touch $@

# PyTorch and CuPy are too large to install twice, so their tests skip. Minari's own Arrow writer needs a newer PyArrow,
# and a Parquet file can be repaired to the byte only by the PyArrow that wrote it.
NEED_THE_PINNED_PYARROW := (test_minari and (arrow or parquet)) or (repaired and (test_format_1 or release_2))

test-lowest: .venv-lowest/installed
	PLAYMILL_REQUIRE_TOOLS= .venv-lowest/bin/pytest --numprocesses auto --maxprocesses 4 -k "not ($(NEED_THE_PINNED_PYARROW))"

test-slow: setup
	$(BIN)/pytest -m slow --numprocesses 2

test-graph: setup
	$(BIN)/pytest -m graph --numprocesses 2

test-ui: setup
	$(BIN)/pytest -m ui --numprocesses 3 --dist worksteal

test-install: setup
	$(BIN)/pytest -m install --numprocesses 2

test-crashes: setup
	$(BIN)/pytest -m crashes --numprocesses 2

test-cluster: setup
	$(BIN)/pytest -m cluster --numprocesses 2 --dist loadfile

test-s3: setup
	$(BIN)/pytest -m s3

test-desktop: .venv/torch
	$(BIN)/pytest -m desktop

test-lerobot: setup .venv-lerobot/installed
	PLAYMILL_LEROBOT_PYTHON=$(CURDIR)/.venv-lerobot/bin/python $(BIN)/pytest -m lerobot

stress: setup
	PLAYMILL_KILLS=200 $(BIN)/pytest -m crashes --numprocesses 2

fuzz: setup
	PYTHONPATH=tests $(BIN)/python -m fuzz

test-examples: .venv/transformers
	$(BIN)/pytest -m examples

lint: .venv/torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

.venv-lerobot/installed: benchmarks/lerobot.txt
	$(LEROBOT_PYTHON) -m venv .venv-lerobot
	.venv-lerobot/bin/pip install --quiet --requirement $<
	touch $@

bench: setup .venv-peers/installed $(if $(filter doom screen-read,$(or $(SECTIONS),doom)),.venv-lerobot/installed)
	$(BIN)/python -m benchmarks $(SECTIONS)

# It needs no install, so that it runs on a bare GPU machine.
bench-gpu:
	PYTHONPATH=pipelines $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu
