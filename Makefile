# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test quick exhaustive lint docs bench card setup

demo: $(VENV)/.base
	$(BIN)/imperative demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

quick: $(VENV)/.dev
	$(PYTEST) -m "not slow and not emulated and not exhaustive" $(ARGS)

exhaustive: $(VENV)/.dev
	$(PYTEST) -m exhaustive $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Afresh, since a page that is not built again would not repeat its warnings.
docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env $(ARGS) docs build/docs
	@echo "Open build/docs/index.html"

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/steps.py $(ARGS)

card: $(VENV)/.dev
	$(BIN)/python benchmarks/card.py $(ARGS)

# Run it before several targets in parallel, or two pips would install at once.
setup: $(VENV)/.dev $(VENV)/.docs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
