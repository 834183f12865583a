PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# projectaria-tools, moviepy and Inspect hold other libraries back, so tests with them run apart.
PEERS := .venv-peers
# Real servers: SeaweedFS (S3), llama.cpp and Ollama. Their tests skip without them.
# Ollama stands apart: beside llama.cpp it loads that one's libggml-base, and crashes.
TOOLS := .venv-servers .venv-ollama
PEER_TESTS := tests/clips/test_cutting_peers.py tests/exchange/test_export_inspect.py

.PHONY: benchmarks demo docs generated test test-full

demo: $(VENV)/.demo
	$(BIN)/stou demo

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

generated: $(VENV)/.dev
	$(BIN)/python scripts/command_reference.py
	$(BIN)/python scripts/api_stub.py

test: $(VENV)/.dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -m "not slow" -n auto --maxprocesses 4 --dist worksteal

test-full: test $(PEERS)/.peers $(TOOLS)
	PATH="$$PATH:$(CURDIR)/.venv-servers/bin:$(CURDIR)/.venv-ollama/bin" \
		$(BIN)/pytest -m slow $(addprefix --ignore ,$(PEER_TESTS))
	$(PEERS)/bin/pytest $(PEER_TESTS)

benchmarks: $(VENV)/.dev $(PEERS)/.peers
	$(BIN)/python benchmarks/speed.py --inspect $(PEERS)/bin/inspect $(ARGS)

%/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "stou needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $*

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	@echo "Installing stou with PyTorch into $(VENV). The first time, this takes some minutes."
	$(BIN)/python -m pip install --quiet -e ".[demo]"
	@touch $@

# The tests need only the reader in projectaria-tools, not its gigabyte of dependencies. Where it
# has no wheel, they skip and say so.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	$(BIN)/python -m pip install --quiet --no-deps "projectaria-tools; python_version < '3.13' and (sys_platform == 'linux' or platform_machine == 'arm64')"
	@touch $@

$(PEERS)/.peers: pyproject.toml | $(PEERS)/bin/python
	$(PEERS)/bin/python -m pip install --quiet -e ".[aria,inspect]" moviepy==2.2.1 pytest hypothesis playwright
	@touch $@

.venv-servers: PACKAGES := seaweedfs "llama.cpp>=9222=cpu*"
.venv-ollama: PACKAGES := "ollama>=0.24=cpu*"
$(TOOLS):
	if command -v micromamba; then micromamba create -qy -p $(abspath $@) -c conda-forge $(PACKAGES); fi

.PRECIOUS: %/bin/python
