# Each target first creates whatever it needs in $(VENV). Choose a Python with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# For test-wheel. Python 3.12 and later get a newer JAX than 3.11 does.
WHEEL ?= .venv-wheel
WHEEL_PYTHON ?= 3.13
RESOLUTION ?= highest
TESTS ?= tests

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
UV := $(BIN)/uv --quiet
PARALLEL := -n $(WORKERS) --dist worksteal

.PHONY: demo reproduce install test test-slow test-wheel test-oldest lint

demo: $(VENV)/.installed
	$(BIN)/encoder-jax demo

# Two processes share the arms. BENCHMARKS may name a folder that has UD, to save its download.
STUDY = OMP_NUM_THREADS=1 $(BIN)/encoder-jax study experiments/$$name --scale quick --reproduce \
	$(BENCHMARKS:%=--benchmarks %)
EACH_STUDY = for name in compute_matched signal_density; do $(STUDY) $(1) || exit; done
reproduce: $(VENV)/.installed
	@mkdir -p runs
	@($(call EACH_STUDY,--shard 2/2)) >runs/reproduce.log 2>&1 & \
		($(call EACH_STUDY,--shard 1/2)) >/dev/null; \
		wait $$! || { echo "The second process failed, so its work is done next:"; tail -5 runs/reproduce.log; }
	@$(call EACH_STUDY)

install: $(VENV)/.installed

# EXTENDED=1 adds the tests that take several seconds each, as CI does.
test: $(VENV)/.test-tools
	$(BIN)/python -m pytest $(PARALLEL) $(if $(EXTENDED),,-m 'not slow and not extended')

test-slow: $(VENV)/.test-tools
	$(INSTALL) 'mteb>=2.28,<3'
	@# The empty XLA_FLAGS keeps the code generator that users get.
	XLA_FLAGS= $(BIN)/python -m pytest -m slow

# Builds the wheel, installs it in a new environment, and runs TESTS on it from outside the checkout.
test-wheel: $(VENV)/.test-tools
	rm -rf $(WHEEL)
	$(UV) build --out-dir $(WHEEL)/dist
	$(UV) venv --python $(WHEEL_PYTHON) $(WHEEL)/env
	$(UV) pip compile setup.py --extra retrieval --extra test --python $(WHEEL)/env \
		--resolution $(RESOLUTION) --output-file $(WHEEL)/pins.txt >/dev/null
	$(UV) pip install --python $(WHEEL)/env --requirement $(WHEEL)/pins.txt $(WHEEL)/dist/*.whl
	@grep '^jax==' $(WHEEL)/pins.txt
	cd $(WHEEL) && env/bin/pytest $(PARALLEL) -p no:cacheprovider $(addprefix $(CURDIR)/,$(TESTS))

# The same with the oldest versions that setup.py allows.
test-oldest:
	$(MAKE) test-wheel WHEEL_PYTHON=3.11 RESOLUTION=lowest-direct WHEEL=.venv-oldest

lint: $(VENV)/.test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: setup.py
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(INSTALL) -e '.[demo]'
	touch $@

# On Linux, PyPI's plain `torch` brings gigabytes of CUDA, so only a +cpu build will do there.
TORCH := torch==2.13.0$(if $(filter Linux,$(shell uname -s)),+cpu)
$(VENV)/.test-tools: $(VENV)/.installed
	$(INSTALL) -e '.[retrieval,test,lint]'
	@# Held to the installed jax, or pip would try every older one where there is no libtpu.
	$(INSTALL) "jax[tpu]==$$($(BIN)/python -c 'import jax; print(jax.__version__)')" 2>/dev/null \
		|| echo "libtpu was not found, so the tests that compile for a TPU will skip."
	$(INSTALL) '$(TORCH)' 2>/dev/null \
		|| { [ -n '$(TORCH_INDEX)' ] && $(INSTALL) --retries 1 '$(TORCH)' --index-url '$(TORCH_INDEX)'; } \
		|| echo "No CPU build of PyTorch was found, so the tests that compare with it will skip."
	@# Only now, since it would bring a PyTorch of its own.
	if $(BIN)/python -m pip show --quiet torch 2>/dev/null; then $(INSTALL) 'sentence-transformers>=6.3,<7'; fi
	touch $@
