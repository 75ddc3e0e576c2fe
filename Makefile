PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test test-wheel lint kafka bench

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/unbunch demo

test: $(READY)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# Installs the wheel for $(PYTHON) with freshly resolved dependencies, and runs the demo and the main job on it.
test-wheel:
	.ci/test-wheel $(PYTHON)

kafka: $(READY)
	$(BIN)/python -m tests.broker

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# About 40 minutes and 20 GB of disk, on the real data in UNBUNCH_DATA.
bench: $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.commands small
	$(BIN)/python -m benchmarks.commands medium
	$(BIN)/python -m benchmarks.live
	$(BIN)/python -m benchmarks.tracking
	$(BIN)/python -m benchmarks.predicting
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.gpu --device cpu
	$(BIN)/python -m benchmarks.kafka_path
	$(BIN)/python -m benchmarks.kafka_path --pings 4000000 --only ours_2 quix_on_json
	$(BIN)/python -m benchmarks.kafka_path --toronto --only ours_2 quix_on_json
	$(BIN)/python -m benchmarks.kafka_latency
	$(BIN)/python -m benchmarks.kafka_latency --tick 30 --seconds 110
	$(BIN)/python -m benchmarks.kafka_latency --json
	$(BIN)/python -m benchmarks.api
	$(BIN)/python -m benchmarks.commands toronto_times_ten
	$(BIN)/python -m benchmarks.commands kaggle_5_gb
