# Each target makes the environment first, so `make run` and `make test` work on a new machine.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: run test lint types peers

run: $(BIN)/motorcade
	$(BIN)/motorcade run $(ARGS)

test: $(BIN)/motorcade
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(BIN)/motorcade
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy requires the source in a directory named after the package.
types: $(BIN)/motorcade
	@link=$$(mktemp -d) && ln -s "$(CURDIR)" $$link/motorcade && \
	MYPYPATH=$$link $(BIN)/mypy $(foreach part,sim hierarchy client server,-p motorcade.$(part)); \
	status=$$?; rm -r $$link; exit $$status

# uv installs each peer in a temporary environment on top of the project environment.
WITH := $(BIN)/uv run --quiet --no-project --python $(BIN)/python
peers: $(BIN)/motorcade
	$(BIN)/python benchmarks/flower.py
	$(BIN)/python benchmarks/flower.py --app torch_app --clients 20 100
	$(BIN)/python benchmarks/classify.py $(ARGS)
	$(WITH) --with stable-baselines3 benchmarks/dqn.py
	$(WITH) --with anrg-saga --with heft benchmarks/heft.py
	$(WITH) --with sumolib benchmarks/traces.py

$(BIN)/motorcade: pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	@touch $@
