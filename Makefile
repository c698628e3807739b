PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
LOWEST_TESTS ?= $(wildcard $(patsubst %,tests/*/test_%.py,addresses cli connecting load_options report stemming streaming))
SPARK_TESTS ?= spark
PYTEST_ARGS ?= -n auto --dist worksteal
# conda-forge has no pg_cron, whose tests would fail under CI in place of skipping.
ON_POSTGRES = CI= SQLML_TEST_POSTGRES= PATH="$(abspath $(<D)):$$PATH" \
	$(BIN)/pytest -m "not spark" -k "not ([duckdb or duckdb])" $(PYTEST_ARGS)

.PHONY: demo test test-lowest test-slow test-spark test-postgres-versions test-postgres-icu lint
.PHONY: benchmark spark-cluster benchmark-spark
.PRECIOUS: .postgres/%/bin/initdb

demo: $(VENV)/.installed
	@$(BIN)/sqlml demo
	@echo "To put sqlml on your PATH: . $(BIN)/activate"

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PYTEST_ARGS)

test-postgres-versions: test-postgres-14 test-postgres-18 test-postgres-icu

test-postgres-%: .postgres/%/bin/initdb $(VENV)/.installed-dev
	$(ON_POSTGRES)

# Every other run has the C collation.
test-postgres-icu: .postgres/18/bin/initdb $(VENV)/.installed-dev
	SQLML_TEST_COLLATION=en-US $(ON_POSTGRES)

# The oldest release of each dependency that pyproject.toml allows. The demo runs on one engine.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(LOWEST_TESTS) $(PYTEST_ARGS) \
		--deselect 'tests/cli/test_cli.py::test_demo_trains_models_and_suggests_valid_queries[duckdb]'

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto -m slow

test-spark: $(VENV)/.installed-dev
	$(BIN)/pytest -m "$(SPARK_TESTS)"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --editable ".[benchmark]"
	$(BIN)/python -m benchmarks

spark-cluster: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[spark]"
	$(BIN)/python -m scripts.spark_cluster

benchmark-spark: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[spark]"
	$(BIN)/python -m benchmarks.spark

.postgres/%/bin/initdb:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.postgres/$*" -c conda-forge "postgresql=$*"

$(LOWEST)/.installed: pyproject.toml $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(VENV) $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		--extra report --extra spark --output-file $(LOWEST)/constraints.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/constraints.txt \
		--editable ".[dev,spark]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,spark]"
	touch $@ $(VENV)/.installed
