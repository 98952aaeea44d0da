# The Python of .python-version, whatever `python3` is. To use another interpreter: make PYTHON=/path/to/python3.14
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
READY := .venv/.installed
EXTRAS := all,dev
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist worksteal
# The tests that train little or nothing. Together they take under a minute on two cores.
QUICK_TESTS := augment scoring stored archive/test_search.py config/test_config.py data/test_clips.py \
  data/test_windows.py ensemble/test_fusion.py events/test_transforms.py inference/test_engine.py \
  inference/test_recognize.py labels/test_atomic_activities.py labels/test_names.py models/test_losses.py \
  models/test_saved.py training/test_batches.py

.PHONY: install demo test quick reference lint gpu constraints python

install: $(READY)

python:
	@$(PYTHON) -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null || { \
	  echo "This needs Python $(VERSION), and '$(PYTHON)' is missing or is another version."; \
	  echo "Install it with 'uv python install $(VERSION)', with 'pyenv install $(VERSION)', or from python.org/downloads."; \
	  echo "If it has another name or is not on the PATH, run: make PYTHON=/path/to/python$(VERSION)"; \
	  exit 1; } >&2

# A .venv that another Python made is replaced.
$(READY): setup.cfg setup.py pyproject.toml constraints.txt .python-version | python
	$(PYTHON) -m venv $(if $(wildcard $(BIN)/python$(VERSION)),,--clear) .venv
	$(BIN)/python -m pip install --constraint constraints.txt pip
	$(BIN)/python -m pip install --constraint constraints.txt --build-constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@

# Pin the newest release of every library. Run `make test` afterwards.
constraints: | python
	$(PYTHON) -m venv --clear --upgrade-deps build/resolver
	build/resolver/bin/python -m pip install --quiet --dry-run --ignore-installed --report build/resolved.json \
	  pip ".[$(EXTRAS)]"
	$(PYTHON) -m tools.constraints build/resolved.json constraints.txt

demo: $(READY)
	$(BIN)/road-aar demo

test: $(READY)
	$(PYTEST)

quick: $(READY)
	$(PYTEST) $(addprefix tests/,$(QUICK_TESTS))

reference: $(READY)
	$(BIN)/python -m tools.write_reference

gpu: $(READY)
	$(BIN)/python -m pytest -q tests/gpu
	$(BIN)/python -m tools.benchmark

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
