# Every target first makes what it needs in .venv, so a fresh clone needs only Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
COMMITS ?= HEAD^!

RUN := $(VENV)/bin/python -m
INSTALL := $(RUN) pip install --quiet --disable-pip-version-check
PYTEST := $(RUN) pytest -n $(WORKERS) --dist worksteal
ASV := cd asv_benchmarks && $(abspath $(VENV))/bin/python -m asv

.PHONY: demo test test-torch test-network test-slow test-targets lint docs bench track track-report track-check clean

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

docs: $(VENV)/has-docs
	$(RUN) sphinx --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/index.html"

bench: $(VENV)/has-bench
	$(RUN) asv_benchmarks.compare $(ARGS)

# asv builds each commit in an environment of its own, under .asv.
track: $(VENV)/has-track | $(HOME)/.asv-machine.json
	$(ASV) run --show-stderr $(ARGS) '$(COMMITS)'

track-report: $(VENV)/has-track
	$(ASV) publish
	@echo "To see the pages: $(RUN) http.server --bind 127.0.0.1 --directory .asv/html"

track-check: $(VENV)/has-test | $(HOME)/.asv-machine.json
	$(ASV) check --python=same
	export NUMBANET_PROFILE=tiny && $(ASV) run --python=same --quick --dry-run --show-stderr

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

$(VENV)/has-docs: setup.cfg | $(VENV)/pyvenv.cfg
	$(INSTALL) -e ".[docs]"
	@touch $@

$(VENV)/has-track: | $(VENV)/pyvenv.cfg
	$(INSTALL) asv
	@touch $@

$(HOME)/.asv-machine.json: | $(VENV)/has-track
	$(ASV) machine --yes > /dev/null

# OpenVINO comes without its dependencies, to leave out its telemetry.
$(VENV)/has-bench: setup.cfg | $(VENV)/pyvenv.cfg
	$(INSTALL) -e ".[bench]"
	$(INSTALL) --no-deps openvino
	@touch $@
