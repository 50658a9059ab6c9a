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

# The built wheel, installed without the lock file, must run the example in an empty folder.
wheel-test: $(UV)
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(UV) build --quiet --wheel --out-dir "$$scratch"; \
	$(UV) venv --quiet --no-project --python .tools/bin/python "$$scratch/env"; \
	$(UV) pip install --quiet --no-config --python "$$scratch/env" "$$scratch"/gapfit-*.whl; \
	mkdir "$$scratch/empty"; cd "$$scratch/empty"; \
	../env/bin/gapfit run --out out >run.log || { cat run.log; exit 1; }; \
	grep -q '^chained,' out/coefficients.csv; \
	../env/bin/python -c "import dagster_gapfit.workspace"; \
	echo "The wheel runs."
