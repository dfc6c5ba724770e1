PYTHON ?= python3
MODEL ?= deepseek-v4-flash
BIN := .venv/bin

.PHONY: demo demo-llm test lint docs bench

demo: .venv/.core
	$(BIN)/bth demo

demo-llm: .venv/.core
	$(BIN)/python examples/llm_agent/search.py $(MODEL)

test: .venv/.dev
	@$(BIN)/python -m compileall -q bt_harness meta_harness  # Tests start hundreds of processes.
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/reference/generate.py

bench: .venv/.bench
	$(BIN)/python benchmarks/ticks.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/frames.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/search_ablation.py
	$(BIN)/python benchmarks/plans.py
	$(BIN)/python benchmarks/verdicts.py
	$(BIN)/python benchmarks/server.py
	$(BIN)/python benchmarks/server_scars.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/scale_kills.py
	$(BIN)/python benchmarks/scale_cluster.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

# One stamp for each extra: .venv/.dev, .venv/.bench.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@
