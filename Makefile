PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: setup demo test test-slow test-deploy lint docs bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,s3,demo,paper,slurm]'
	touch $@

setup: $(VENV)/.dev

demo: $(VENV)/.demo
	$(BIN)/hpdask demo

test: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal -rs

test-slow: setup
	$(BIN)/pytest -m slow -rs

test-deploy: setup
	deploy/test.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python docs/generate_api.py

# BENCH chooses suites, as in `make bench BENCH="scoring scaling"`.
bench: setup
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/run.py $(BENCH)
