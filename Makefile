PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --dist worksteal

.PHONY: demo test test-slow lint bench

demo: .venv/demo
	$(BIN)/evalrun run configs/tickets.yaml --failures 2

test: .venv/dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/dev
	$(PYTEST) -m slow

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One job alone: make bench JOBS=small
bench: .venv/dev .venv-peers/ready
	$(BIN)/python bench/run.py .venv-peers/bin/python $(JOBS)

.venv/demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[local]'
	touch $@

.venv/dev: .venv/demo
	$(BIN)/pip install -q -e '.[local,dev]'
	touch $@

.venv-peers/ready: bench/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@
