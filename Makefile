PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: install run test test-slow lint bench chaos pins translations
.NOTPARALLEL:

install: .venv/.installed

run: install
	@$(BIN)/reach demo $(ARGS)

# Much of a test's time is spent waiting, so this uses more processes than a small machine has cores.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadfile
test: .venv/.installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/python manage.py makemigrations --check --dry-run

bench: .venv/.installed-dev
	$(BIN)/python -m bench $(ARGS)

chaos: .venv/.installed-dev
	$(BIN)/python -m bench.chaos $(ARGS)

# Run this after changing a string of the console, and again after translating it.
translations: .venv/.installed-dev
	$(BIN)/python -m scripts.translations

# Run this, with uv on the PATH, after changing the dependencies in pyproject.toml.
COMPILE := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command "make pins"
pins:
	$(COMPILE) --output-file requirements.txt $(ARGS)
	$(COMPILE) --output-file requirements-dev.txt --extra dev --constraints requirements.txt $(ARGS)

.venv/bin/pip:
	@$(PYTHON) scripts/create_venv.py .venv

.venv/.installed: requirements.txt pyproject.toml | .venv/bin/pip
	@echo "Installing Agent-Reach in .venv; the first time takes a minute or two." >&2
	@$(PIP) --requirement requirements.txt
	@$(PIP) --no-deps --editable .
	@touch $@

.venv/.installed-dev: requirements-dev.txt sdk/pyproject.toml .venv/.installed
	@echo "Installing the development tools in .venv." >&2
	@$(PIP) --requirement requirements-dev.txt
	@$(PIP) --no-deps --editable sdk
	@touch $@
