PYTHON ?= python3
BIN := .venv/bin
# One test process for each core, with one thread each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all lint notebooks gpu

demo: .venv/installed
	$(BIN)/yolov5-lit train model=yolov5n hyp=fast

test: .venv/installed-dev
	$(PYTEST) -m "not exhaustive"

test-all: .venv/installed-dev
	$(PYTEST)

# With the Python at hand, since a GPU machine has its own PyTorch. The benchmark runs even if a test fails.
gpu:
	$(PYTHON) -m pytest -q tests/test_gpu.py; status=$$?; $(PYTHON) -m benchmarks.gpu_speed && exit $$status

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs the notebooks in place, to refresh their stored outputs.
notebooks: .venv/installed-dev
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace notebooks/*.ipynb

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
