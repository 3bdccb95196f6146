# `make tune` and `make test` each set up all that they need in .venv.
PYTHON ?= python3
SHAPES ?= configs/quickstart.csv
BIN := .venv/bin

.PHONY: tune test lint

tune: .venv/base.done
	$(BIN)/python tune.py $(SHAPES)

test: .venv/test.done
	$(BIN)/pytest -n 2 --dist loadfile $(PYTEST_FLAGS)

lint: .venv/test.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/base.done: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# CUTLASS is wanted only for its headers, against which the CUDA emulator's layouts are checked.
.venv/test.done: .venv/base.done
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	$(BIN)/pip install --quiet --no-deps nvidia-cutlass
	touch $@
