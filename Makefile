PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# More processes than CI has cores, because many tests wait on leases, outages and servers. With a thread each,
# since torch's and BLAS's spare threads would spin while they wait for a core. All have the lowest priority, or the
# trainers and audits, which lower their own, would starve beside the other tests.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 \
	nice -n 19 $(BIN)/python -m pytest --dist loadfile --no-loadscope-reorder
# The pinned packages have wheels for these, and not all for their free-threaded builds.
CHECK_PYTHON := $(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) and "t" not in sys.abiflags \
	or sys.exit("multifr needs Python 3.11 to 3.14, not free-threaded: add PYTHON=/path/to/python3")'

.PHONY: demo install test quick floors lint

demo: install
	$(BIN)/multifr demo $(if $(DATA),--data "$(DATA)") $(if $(PORT),--port $(PORT))

install: .venv/compiled

test: .venv/installed-dev .venv/compiled
	$(PYTEST) --numprocesses 3 $(ARGS)

quick: .venv/installed-dev .venv/compiled
	$(PYTEST) --numprocesses 2 -m "not slow" --hypothesis-profile quick $(ARGS)

# The quick tests again, with the oldest release of each dependency that pyproject.toml allows.
floors:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv --clear .venv-floors
	sed -n '/^dependencies/,/^]/s/^ *"\([a-z0-9-]*\).*>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet --constraint .venv-floors/floors.txt --editable '.[dev]'
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-floors/kernels .venv-floors/bin/python -m pytest -m "not slow" $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	@$(CHECK_PYTHON)
	@echo "Installing the pinned packages into .venv. The first time, this takes a few minutes."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/compiled: .venv/installed
	$(BIN)/python -W ignore -m multifr.trainer.precompile
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	@touch $@
