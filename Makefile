PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu lint test-long reference

demo: .venv/installed
	$(BIN)/gamedyn demo

test: .venv/installed-test
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# With the Python that has the GPU's jax, and pytest: make gpu PYTHON=...
gpu:
	$(PYTHON) -m pytest -q tests/engagement/process tests/engagement/test_transfers.py tests/progression/process tests/released
	$(PYTHON) -m benchmarks.speed

test-long: .venv/installed-test
	$(BIN)/pytest -n 2 --dist loadfile -m long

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
