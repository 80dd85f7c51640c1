PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint notebooks reference

demo: .venv/installed
	$(BIN)/gamedyn demo

test: .venv/installed-test
	$(BIN)/pytest -n 2 --dist loadfile

notebooks: .venv/installed-test
	$(BIN)/pytest -n 2 -m notebooks tests/test_notebooks.py

reference: .venv/installed
	$(BIN)/python docs/reference/generate.py

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
