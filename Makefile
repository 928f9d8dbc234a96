# `make run` opens the application and `make test` runs the tests. Both set up .venv first.
#   PYSPIN=x.whl     install Teledyne's PySpin wheel, with the Python version that it requires
#   PYTHON=...       the interpreter; the default is that of an existing .venv, then .python-version
#   CONSTRAINTS=...  a pip constraints file, for example to choose a torch build
#   VENV=...         the virtual environment's directory
#   TESTS=...        arguments for pytest

VENV := .venv
TESTS :=
BIN := $(VENV)/bin
export CONSTRAINTS PYSPIN PYTHON VENV

.PHONY: run test lint install install-dev

run: install
	@if [ "$$(uname)" = Linux ] && [ -z "$$DISPLAY$$WAYLAND_DISPLAY" ]; then \
		echo "There is no display, so this runs 'plenorig demo' instead of opening the window."; \
		$(BIN)/plenorig demo --out "demo/$$(date +%Y%m%d-%H%M%S)"; \
	else \
		$(BIN)/plenorig; \
	fi

test: install-dev
	$(BIN)/python -m pytest $(TESTS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install:
	@sh scripts/install.sh

install-dev:
	@sh scripts/install.sh dev
