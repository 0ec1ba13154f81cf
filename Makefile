# Every target sets up .venv first. Pass arguments with ARGS, as in: make train ARGS="--seed 1"
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install train lint test test-slow test-install test-cluster test-monitoring test-gpu docs results suite bench bench-gpu

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.trains

# Training needs none of the extras or the test tools. Python compiles the few modules that it uses as it imports them.
.venv/.trains: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	touch $@

train: .venv/.trains
	$(BIN)/python -m marl_ray.train --algo mappo --workers 64 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

# mlagents-envs pins Python 3.10 and an old grpcio. Its tests need neither, and UNITY_PYTHON runs them as it is pinned.
.venv-numpy1/.installed: Makefile
	$(PYTHON) -m venv .venv-numpy1
	.venv-numpy1/bin/pip install --quiet 'numpy<2' 'gymnasium==0.29.1' 'pettingzoo==1.24.3'
	.venv-numpy1/bin/pip install --quiet 'numpy<2' 'gym==0.26.2' 'protobuf==3.20.3' 'grpcio<1.60' pillow pyyaml filelock
	.venv-numpy1/bin/pip install --quiet --no-deps --ignore-requires-python 'mlagents-envs==1.1.0'
	touch $@

test-slow: $(READY) .venv-numpy1/.installed
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

test-install test-cluster test-monitoring test-gpu: $(READY)
	$(BIN)/pytest -m $(@:test-%=%) $(ARGS)

docs: $(READY)
	$(BIN)/python -m benchmarks.settings_page

results: $(READY)
	$(BIN)/python -m benchmarks.results $(ARGS)

suite: $(READY) .venv-peers/.installed
	$(BIN)/python -m benchmarks.suite $(ARGS)

.venv-peers/.installed: constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --constraint constraints.txt benchmarl==1.5.2 vmas 'ray[rllib]' mpe2 torch
	touch $@

bench: $(READY) .venv-peers/.installed
	$(BIN)/python -m benchmarks.bench --peers .venv-peers/bin/python $(ARGS)

bench-gpu: $(READY) .venv-peers/.installed
	$(BIN)/pytest -n logical --maxprocesses 14 --dist worksteal -m gpu tests/gpu
	$(BIN)/python -m benchmarks.gpu --peers .venv-peers/bin/python $(ARGS)
