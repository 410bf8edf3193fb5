# Every target first makes what it needs in .venv, so a fresh clone needs only Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
COMMITS ?= HEAD^!
ARM_TESTS ?= @tests/arm.txt

RUN := $(VENV)/bin/python -m
INSTALL := $(RUN) pip install --quiet --disable-pip-version-check
PYTEST := $(RUN) pytest -n $(WORKERS) --dist worksteal
ASV := cd asv_benchmarks && $(abspath $(VENV))/bin/python -m asv
ASV_OPTIONS := --show-stderr --launch-method=forkserver  # or each of hundreds of benchmarks imports Numba again
ARM := $(abspath $(VENV))-arm

.PHONY: demo search test test-torch test-network test-slow test-targets test-arm lint docs bench track track-report track-check clean

demo: $(VENV)/has-examples
	@$(VENV)/bin/python examples/classify.py $(IMAGES)

search: $(VENV)/has-examples
	@$(VENV)/bin/python examples/search.py $(ARGS)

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

# Emulation compiles some twenty times slower, so this runs a selection.
test-arm: $(ARM)/bin/emulated-python
	PYTHONDONTWRITEBYTECODE= $< -m pytest -n $(WORKERS) --dist loadfile $(ARM_TESTS) $(ARGS)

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
	$(ASV) run $(ASV_OPTIONS) $(ARGS) '$(COMMITS)'

track-report: $(VENV)/has-track
	$(ASV) publish
	@echo "To see the pages: $(RUN) http.server --bind 127.0.0.1 --directory .asv/html"

track-check: $(VENV)/has-test | $(HOME)/.asv-machine.json
	$(ASV) check --python=same
	export NUMBANET_PROFILE=tiny && $(ASV) run --python=same --quick --dry-run $(ASV_OPTIONS)

clean:
	rm -rf $(VENV) $(ARM) build dist *.egg-info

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

$(ARM)/bin/emulated-python: tools/emulated-python | $(VENV)/pyvenv.cfg
	@command -v qemu-aarch64 > /dev/null && command -v micromamba > /dev/null \
		|| { echo "This needs qemu-aarch64, from the package qemu-user, and micromamba"; exit 1; }
	rm -rf $(ARM)
	micromamba create --yes --quiet --prefix $(ARM) --platform linux-aarch64 --channel conda-forge --override-channels \
		python=3.12 sysroot_linux-aarch64 libstdcxx
	$(INSTALL) --target $(ARM)/lib/python3.12/site-packages --upgrade --no-compile --only-binary :all: \
		--python-version 3.12 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		numba hypothesis ml_dtypes mpmath onnx onnxruntime pytest pytest-xdist scipy
	cp $< $@
