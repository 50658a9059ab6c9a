# Needs only Python 3.11+ and make. uv is installed into .tools, and the locked environment into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
export DAGSTER_DISABLE_TELEMETRY := 1
export GX_ANALYTICS_ENABLED := false

.PHONY: setup demo ui test lint wheel-test

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet --disable-pip-version-check "uv>=0.14,<1"

setup: $(UV)
	$(UV) sync --quiet --locked --all-extras --inexact --python .tools/bin/python

demo: setup
	.venv/bin/gapfit run

ui: setup
	.venv/bin/gapfit ui

test: setup
	.venv/bin/pytest -q -n 2 --dist loadfile

lint: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
