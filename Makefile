PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV := .venv
# One more than there are cores, since live tests spend much of their time waiting.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
# A file's tests share fixtures, so they stay on one worker. tests/conftest.py orders the files.
PYTEST = $(VENV)/bin/pytest --numprocesses=$(WORKERS) --maxprocesses=8 --dist=loadfile --no-loadscope-reorder
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: install bytecode demo check test lint format benchmark clean

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	@touch $@

demo: install
	@sh examples/demo.sh

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would otherwise compile the source again.
bytecode: install
	@$(VENV)/bin/python -m compileall -q src

check: bytecode
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	PROPERTY_PROFILE=quick $(PYTEST) -q tests/properties tests/cli tests/engine tests/formats tests/simulate

test: lint bytecode
	$(PYTEST) --durations=25

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

format: install
	$(VENV)/bin/ruff format .
	$(VENV)/bin/ruff check --fix .
	$(VENV)/bin/python -m gangline.formats.settings_schema charts/gangline/values.schema.json

benchmark: install
	$(VENV)/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
