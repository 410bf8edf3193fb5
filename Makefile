# Every target first makes what it needs in .venv, so a fresh clone needs only Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2

RUN := $(VENV)/bin/python -m
INSTALL := $(RUN) pip install --quiet --disable-pip-version-check
PYTEST := $(RUN) pytest -n $(WORKERS) --dist loadfile

.PHONY: demo test test-torch test-network test-slow test-targets lint bench clean

demo: $(VENV)/has-examples
	@$(VENV)/bin/python examples/classify.py $(IMAGES)

test: $(VENV)/has-test
	$(PYTEST) $(ARGS)

test-torch: $(VENV)/has-test $(VENV)/has-bench
	$(PYTEST) -m "torch and not network" $(ARGS)

test-network: $(VENV)/has-test $(VENV)/has-bench
	$(RUN) pytest -m network $(ARGS)

test-slow: $(VENV)/has-test
	$(RUN) pytest -m "slow and not torch and not network" $(ARGS)

# The whole suite with each table of tiles, and then for a CPU with no extensions.
test-targets: $(VENV)/has-test
	for target in avx512 avx2 neon sse; do NUMBANET_SIMD=$$target $(PYTEST) $(ARGS) || exit 1; done
	NUMBA_CPU_NAME=generic $(PYTEST) $(ARGS)

lint: $(VENV)/has-test
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

bench: $(VENV)/has-bench
	$(RUN) asv_benchmarks.compare $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "numbanet needs Python 3.11 or newer: pass PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-examples: setup.cfg | $(VENV)/pyvenv.cfg
	@echo "Installing numbanet and what its examples need"
	$(INSTALL) -e ".[examples,onnx]"
	@touch $@

$(VENV)/has-test: setup.cfg | $(VENV)/pyvenv.cfg
	$(INSTALL) -e ".[test]"
	@touch $@

# OpenVINO comes without its dependencies, to leave out its telemetry.
$(VENV)/has-bench: setup.cfg | $(VENV)/pyvenv.cfg
	$(INSTALL) -e ".[bench]"
	$(INSTALL) --no-deps openvino
	@touch $@
