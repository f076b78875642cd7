PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test lint

# In an empty folder, so that the first cell's calls are fresh every time.
demo: .venv/has-lab
	@rm -rf build/demo && mkdir -p build/demo
	@cd build/demo && ../../$(BIN)/python ../../notebooks/execute.py ../../notebooks/quickstart.ipynb

lab: .venv/has-lab
	$(BIN)/jupyter lab notebooks/quickstart.ipynb

test: .venv/has-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/has-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
