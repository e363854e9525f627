# `make demo` and `make test` each install what they need into .venv.
# TensorFlow and LiteRT have no build for a later Python yet.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# Or every Spark worker and Airflow task would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt

.PHONY: demo install test test-long test-models lint drills test-install constraints java
.PHONY: bench bench-hdfs bench-llm bench-shapes bench-ledger bench-dag bench-chart bench-peers

demo: .venv/.demo java
	$(BIN)/hourscore demo

install: .venv/.all

test: .venv/.all java
	@sh scripts/install-system.sh tests
	$(BIN)/pytest -m "not long and not timed" --numprocesses 3 --dist loadgroup --no-loadscope-reorder
	$(BIN)/pytest -m timed

test-long: .venv/.all java
	@sh scripts/install-system.sh tests
	$(BIN)/pytest -m long $(ARGS)

test-models: .venv/.all
	$(BIN)/python -m tests.random_models --count $(or $(COUNT),300) --seed $(or $(SEED),1)

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

drills: .venv/.all java
	$(BIN)/python -m tests.drills --runs $(or $(RUNS),200) --seed $(or $(SEED),1)

test-install: .venv/.all java
	$(BIN)/pytest tests/installing.py

# Each benchmark takes its options from ARGS, such as ARGS="--workloads risk --rounds 1" or ARGS=--help.
bench: .venv/.all java bench-peers
	$(BIN)/python -m benchmarks.suite $(ARGS)

bench-hdfs: .venv/.all java bench-peers
	$(BIN)/python -m benchmarks.suite --hdfs --workloads risk \
		--contenders hourscore hourscore_local_disk predict_batch_udf $(ARGS)

bench-llm: .venv/.all java
	$(BIN)/python -m benchmarks.language $(ARGS)

bench-shapes bench-ledger bench-dag bench-chart: bench-%: .venv/.all java
	$(BIN)/python -m benchmarks.$* $(ARGS)

# The peers in Python get an environment of their own. Without Maven, only TensorFlow Java is left out.
bench-peers: .venv/peers/.installed $(if $(shell command -v mvn),.venv/java-peer/job.jar)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --all-extras --universal --upgrade --python-version $(VERSION) --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml
	$(BIN)/uv pip compile --quiet --upgrade --python-version $(VERSION) --no-header --no-annotate \
		--output-file benchmarks/peers/requirements.txt benchmarks/peers/requirements.in

java:
	@sh scripts/install-system.sh java

$(BIN)/uv:
	@command -v $(PYTHON) >/dev/null || { echo "Install Python $(VERSION), or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[demo]'
	@touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[demo,llm,postgres,dev]'
	@touch $@ .venv/.demo

.venv/peers/.installed: benchmarks/peers/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/peers
	$(BIN)/uv pip sync --quiet --python .venv/peers/bin/python --compile-bytecode $<
	@touch $@

.venv/java-peer/job.jar: benchmarks/peers/java/TensorFlowJob.java benchmarks/peers/java/pom.xml | .venv/.all
	mvn --quiet --batch-mode --file benchmarks/peers/java/pom.xml -DoutputDirectory=$(CURDIR)/$(@D)
	javac -proc:none -d $(@D)/classes -cp "$(@D)/*:$$($(BIN)/python $(BIN)/find_spark_home.py)/jars/*" $<
	jar --create --file $@ -C $(@D)/classes .
