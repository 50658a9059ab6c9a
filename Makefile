# Needs only Python 3.11+ and make. uv is installed into .tools, and the locked environment into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
export DAGSTER_DISABLE_TELEMETRY := 1
export GX_ANALYTICS_ENABLED := false

.PHONY: setup demo ui test lint wheel-test lowest-test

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

# With every dependency at its floor, the wheel must run the example's job and pass the quick tests.
# DuckDB's IO manager is tested only here, since it needs pandas 2.
QUICK := $(addprefix tests/,core dagster_assets design fitting ingest models pooling profiling scoring study validation \
	store/test_files.py store/test_formats.py test_analysis.py test_sklearn.py)
lowest-test: $(UV)
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(UV) pip compile --quiet --python .tools/bin/python --resolution lowest-direct --extra sql --extra stats \
		pyproject.toml -o "$$scratch/floors.txt"; \
	$(UV) venv --quiet --no-project --python .tools/bin/python "$$scratch/env"; \
	$(UV) pip install --quiet --python "$$scratch/env" -r "$$scratch/floors.txt" . --group test dagster-duckdb-pandas; \
	(cd "$$scratch" && env/bin/gapfit run >run.log || { cat run.log; exit 1; }); \
	"$$scratch/env/bin/pytest" -q -n 2 --dist loadfile $(QUICK)
