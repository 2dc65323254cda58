# Everything here needs only Python 3.11 or later and make. The environment goes into .venv.
PYTHON ?= python3
VENV ?= .venv
# EXTRAS=cuda13 adds CUDA. EXTRAS= leaves out Intel's CPU runtime, which is large and proprietary.
EXTRAS ?= opencl-cpu
PYTEST_ARGS ?= -rsfE -n auto --maxprocesses 4

BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# Compiling every module takes as long as the rest of an install, so Python compiles those it uses.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE
COMMA := ,
# A stamp's name holds the extras, so that asking for others installs them.
RUNTIME := $(VENV)/installed-$(subst $(COMMA),-,$(EXTRAS))
TOOLS := $(RUNTIME)+dev
SITE_TOOLS := $(VENV)/installed+docs
DEVICE ?= $(shell $(BIN)/python -c "import gausskit; print(gausskit.devices()[0].id)")
KERNELS = $(shell find src -name "*.cl")

.PHONY: demo setup test test-lowest coverage lint format docs bench clean

demo: $(RUNTIME)
	$(BIN)/gausskit devices
	$(BIN)/gausskit solve examples/demo/bridge.mtx examples/demo/supply.mtx --timing --device $(DEVICE)
	$(BIN)/gausskit inv examples/demo/bridge.mtx --timing --device $(DEVICE)

setup: $(TOOLS)

# Every core has a test process already, and idle BLAS threads spin.
test: export OPENBLAS_NUM_THREADS ?= 1
test: $(TOOLS)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# In an environment of its own, with every lower bound of pyproject.toml as the exact version.
# Old Dask clusters listen beyond loopback, old Typer loads Rich for --help, and old Matplotlib
# draws warnings from a new pyparsing. Heat's use of SciPy is on the host, and the two
# long searches are for faults of our own.
LOWEST_ARGS ?= -rsfE --device opencl --device host \
	-k "not (cluster or nothing_heavy or opencl and (test_steady.py or heat_command))" \
	--ignore tests/formats/test_properties.py --ignore tests/linalg/test_growth.py \
	tests/cli tests/device tests/formats tests/heat_command tests/linalg tests/project tests/steady
test-lowest: $(VENV)/pyvenv.cfg
	sed '1,/^dependencies = /d; /^dev = /,$$d' pyproject.toml | grep -oE '"[a-z][^">]*>=[0-9.]+' \
		| sed -E 's/^"//; s/\[.*\]//; s/>=/==/' >$(VENV)/lowest.txt
	echo 'pyparsing<3.3' >>$(VENV)/lowest.txt
	PIP_CONSTRAINT=$(VENV)/lowest.txt $(MAKE) test VENV=$(VENV)/lowest PYTEST_ARGS='$(LOWEST_ARGS)'

coverage: override PYTEST_ARGS += --cov --cov-report=term --cov-report=html
coverage: test

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)
	$(BIN)/mypy

format: $(TOOLS)
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(KERNELS)

docs: $(SITE_TOOLS)
	$(BIN)/mkdocs build --strict

bench: $(RUNTIME)
	$(BIN)/gausskit bench

clean:
	rm -rf $(VENV) build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('gausskit needs Python 3.11 or later: try make PYTHON=python3.11')"
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(RUNTIME): pyproject.toml $(VENV)/pyvenv.cfg
	$(INSTALL) ".$(if $(EXTRAS),[$(EXTRAS)])"
	@touch $@

$(SITE_TOOLS): pyproject.toml $(VENV)/pyvenv.cfg
	$(INSTALL) ".[docs]"
	@touch $@

$(TOOLS): pyproject.toml $(VENV)/pyvenv.cfg
	$(INSTALL) ".[dev$(if $(EXTRAS),$(COMMA)$(EXTRAS))]"
	@touch $(RUNTIME) $@
