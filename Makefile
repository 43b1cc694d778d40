# Paths stay relative, so that the checkout may lie in a folder with a space in its name.
PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python -m

.PHONY: demo test lint bench bench-quick chaos

demo: $(VENV)/.has-demo
	$(RUN) dbqueue demo

test: $(VENV)/.has-dev
	$(RUN) pytest $(ARGS)

lint: $(VENV)/.has-dev
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/.has-dev
	$(RUN) benchmarks $(ARGS)

bench-quick: $(VENV)/.has-dev
	$(RUN) benchmarks --quick $(ARGS)

chaos: $(VENV)/.has-dev
	$(RUN) tests.chaos $(ARGS)

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
	"dbqueue needs Python 3.11 or later. Name one: make PYTHON=python3.13 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-demo $(VENV)/.has-dev: $(VENV)/.has-%: pyproject.toml | $(VENV)/bin/pip
	$(RUN) pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
