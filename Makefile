PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test lint gpu

install: $(READY)

$(READY): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev,events,export]"
	touch $@

demo: $(READY)
	$(BIN)/road-aar demo

test: $(READY)
	$(BIN)/python -m pytest -q

gpu: $(READY)
	$(BIN)/python -m pytest -q tests/gpu
	$(BIN)/python -m tools.benchmark

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
